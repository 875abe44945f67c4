# yaml-language-server: $schema=../schemas/recipe.json
description: MiniMax-M3 with EAGLE3 on AMD Instinct MI325X
hardware: 8x AMD MI325X
# The KV cache stays BF16, as on the MI300X.
extends: shared/minimax-m3.yaml
run:
  chip: mi325x
profiles:
  tp4:
    description: Half a node, which holds the model too
    # Its weights are expanded to BF16 on this chip, which leaves no room for the whole context.
    args: {tensor-parallel-size: 4, max-model-len: 524288}
    run: {accelerators: 4}
