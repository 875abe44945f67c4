# yaml-language-server: $schema=../../../schemas/patch.json
description: YuE2 always derives its own checkpoint, so a quantised one in YUE2_AR_CHECKPOINT cannot serve.
edits:
  - file: yue2/fast.py
    find: |2
          derived = derive_ar_checkpoint(setup["model_dir"])
    replace: |2
          if os.environ.get("YUE2_AR_CHECKPOINT"):
              derived = Path(os.environ["YUE2_AR_CHECKPOINT"])
              if not derived.is_dir():
                  raise NotADirectoryError(f"YUE2_AR_CHECKPOINT: {derived} is not a directory")
              # The worker reads the size of model.safetensors, so shards will not do.
              for required in ("config.json", "model.safetensors"):
                  if not (derived / required).is_file():
                      raise FileNotFoundError(f"YUE2_AR_CHECKPOINT: {derived} has no single {required}")
          else:
              derived = derive_ar_checkpoint(setup["model_dir"])
          print(f"yue2: serving the checkpoint {derived}", file=sys.stderr, flush=True)
