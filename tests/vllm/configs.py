"""Small config.json files of our own writing, with the keys that real ones of each kind have."""


def _text(architecture, model_type, heads=32, kv_heads=8, length=8192, **more):
    return {
        **({"architectures": [architecture]} if architecture else {}),
        "model_type": model_type,
        "hidden_size": heads * 64,
        "intermediate_size": 4096,
        "num_hidden_layers": 12,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "max_position_embeddings": length,
        "vocab_size": 32000,
        "torch_dtype": "bfloat16",
        **more,
    }


def _llama(**more):
    return _text("LlamaForCausalLM", "llama", **more)


_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
_EXPERTS = {"num_experts": 16, "num_experts_per_tok": 2, "moe_intermediate_size": 512}
_DEEPSEEK = {
    "n_routed_experts": 32,
    "n_shared_experts": 1,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 512,
    "kv_lora_rank": 512,
    "q_lora_rank": 1536,
    "qk_rope_head_dim": 64,
    "qk_nope_head_dim": 128,
    "v_head_dim": 128,
    "num_nextn_predict_layers": 1,
}
_YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4096}

TARGETS = {
    "dense": {
        "llama": _llama(),
        "nine-heads": _llama(heads=9, kv_heads=3, length=2048),
        "linear-rope": _llama(length=4096, rope_scaling={"type": "linear", "factor": 2.0}),
        "qwen2": _text(
            "Qwen2ForCausalLM", "qwen2", 28, 4, 32768, sliding_window=4096, use_sliding_window=False
        ),
        "qwen3": _text("Qwen3ForCausalLM", "qwen3", 16, 8, 16384, rope_scaling=_YARN),
        "gemma2": _text("Gemma2ForCausalLM", "gemma2", 8, 4, head_dim=256, sliding_window=4096),
        "gpt2": {
            "architectures": ["GPT2LMHeadModel"],
            "model_type": "gpt2",
            "n_head": 12,
            "n_embd": 768,
            "n_layer": 12,
            "n_positions": 1024,
            "vocab_size": 50257,
        },
    },
    "moe": {
        "mixtral": _text("MixtralForCausalLM", "mixtral", num_local_experts=8),
        "qwen3-moe": _text("Qwen3MoeForCausalLM", "qwen3_moe", 32, 4, 32768, **_EXPERTS),
    },
    "quantised": {
        "llama-fp8": _llama(quantization_config=_FP8),
        "llama-awq": _llama(
            torch_dtype="float16",
            quantization_config={
                "quant_method": "awq",
                "bits": 4,
                "group_size": 128,
                "zero_point": True,
                "version": "gemm",
            },
        ),
        "moe-fp8": _text("Qwen3MoeForCausalLM", "qwen3_moe", quantization_config=_FP8, **_EXPERTS),
    },
    "multimodal": {
        "llava": {
            "architectures": ["LlavaForConditionalGeneration"],
            "model_type": "llava",
            "text_config": _llama(length=4096),
            "vision_config": {"model_type": "clip_vision_model"},
        },
        "gemma3": {  # its inner config is shortened, as published ones are
            "architectures": ["Gemma3ForConditionalGeneration"],
            "model_type": "gemma3",
            "text_config": {"model_type": "gemma3_text", "hidden_size": 2560},
            "vision_config": {"model_type": "siglip_vision_model"},
        },
        "qwen-vl": _text(
            "Qwen2_5_VLForConditionalGeneration",
            "qwen2_5_vl",
            16,
            2,
            32768,
            rope_scaling={"type": "mrope", "mrope_section": [8, 12, 12]},
            vision_config={"depth": 2},
        ),
    },
    "mtp": {
        "deepseek": _text("DeepseekV3ForCausalLM", "deepseek_v3", 16, 16, 16384, **_DEEPSEEK),
        "glm": _text(
            "Glm4MoeForCausalLM", "glm4_moe", 24, n_routed_experts=16, num_nextn_predict_layers=1
        ),
        "two-layers": _text(
            "DeepseekV3ForCausalLM", "deepseek_v3", **_DEEPSEEK | {"num_nextn_predict_layers": 2}
        ),
    },
}
DRAFTS = {
    "eagle": {"head": _llama(num_hidden_layers=1), "odd-head": _llama(heads=9, kv_heads=3)},
    "eagle3": {
        "head3": _text("LlamaForCausalLMEagle3", "llama", draft_vocab_size=16000),
        "plain-head3": _llama(num_hidden_layers=1),
    },
    "draft_model": {"small": _llama(heads=8), "other-words": _llama(vocab_size=50000)},
    "dflash": {
        "blocks": _text(
            "DFlashDraftModel",
            "qwen3",
            dflash_config={"target_layer_ids": [1, 5], "mask_token_id": 3},
        )
    },
    "medusa": {
        "heads": {
            "architectures": ["MedusaModel"],
            "model_type": "medusa",
            "hidden_size": 2048,
            "vocab_size": 32000,
            "num_heads": 3,
            "num_hidden_layers": 1,
        }
    },
    "mlp_speculator": {
        "layers": {
            "architectures": ["MLPSpeculatorPreTrainedModel"],
            "model_type": "mlp_speculator",
            "emb_dim": 2048,
            "vocab_size": 32000,
            "n_predict": 3,
        }
    },
}
ALL = {name: each for kind in (*TARGETS.values(), *DRAFTS.values()) for name, each in kind.items()}
