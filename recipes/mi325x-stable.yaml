# yaml-language-server: $schema=../schemas/recipe.json
description: MiniMax-M3 with EAGLE3 on AMD Instinct MI325X, on a vLLM release
extends: [mi325x.yaml, shared/minimax-m3-stable.yaml]
