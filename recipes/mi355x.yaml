# yaml-language-server: $schema=../schemas/recipe.json
description: MiniMax-M3 with EAGLE3 on AMD Instinct MI355X
hardware: 8x AMD MI355X # gfx950, 288 GB; tensor-parallel-size 4 also fits
extends: shared/minimax-m3.yaml
serve:
  args:
    kv-cache-dtype: fp8
