# yaml-language-server: $schema=../../schemas/recipe.json
# An Ascend node, and what the vllm-ascend image's own entrypoint and .bashrc would set up.
platform: linux/arm64 # the bases also exist for linux/amd64
env:
  LD_PRELOAD: /usr/lib/aarch64-linux-gnu/libjemalloc.so.2
  LD_LIBRARY_PATH_APPEND: /usr/local/lib
serve:
  source: # as read in the A2 Ubuntu base; A3 is presumed alike
    - /usr/local/Ascend/ascend-toolkit/set_env.sh
    - /usr/local/Ascend/cann-*/share/info/ascendnpu-ir/bin/set_env.sh
    - /usr/local/Ascend/nnal/atb/set_env.sh
run:
  accelerators: 8
  resource: huawei.com/Ascend910
  network: host
  ipc: host
  devices: ["/dev/davinci{n}", /dev/davinci_manager, /dev/devmm_svm, /dev/hisi_hdc]
  mounts:
    - /usr/local/Ascend/driver
    - /usr/local/dcmi
    - /usr/local/bin/npu-smi
    - /etc/ascend_install.info
