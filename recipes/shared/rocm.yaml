# yaml-language-server: $schema=../../schemas/recipe.json
# An AMD Instinct node.
run:
  accelerators: 8
  resource: amd.com/gpu
  devices: [/dev/kfd, /dev/dri]
  groups: [video]
  security_opt: [seccomp=unconfined]
  ipc: host
