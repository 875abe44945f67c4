# yaml-language-server: $schema=../schemas/recipe.json
description: MiniMax-M3 with EAGLE3 on AMD Instinct MI325X
hardware: 8x AMD MI325X # gfx942, 256 GB; tensor-parallel-size 4 also fits
# The KV cache stays BF16, as on the MI300X.
extends: shared/minimax-m3.yaml
