"""A dry start blames the image only for errors that a real start would meet too."""

import pytest
from pydantic import BaseModel, model_validator

from tests.support.project import write_files
from vllm_images.verifier.dry.blame import describe, excuse
from vllm_images.verifier.dry.imports import UNLOADABLE

MODEL = "vllm/model_executor/models/m.py"


KERNEL = "vllm/model_executor/kernels/k.py"
NO_KERNEL = "raise ValueError(\"MoE backend 'AITER' does not support this device\")"


def lack(error, is_early=True, **more):
    return excuse(error, {"names_chip": True, "is_all_in_config": True} | more, is_early) or None


def error_of(folder, source, path=MODEL):
    write_files(folder, {path: source})
    try:
        exec(compile(source, str(folder / path), "exec"), {"current_platform": None})
    except Exception as error:
        return error
    raise AssertionError("it ran")


@pytest.mark.parametrize(
    "source",
    [
        "text = '9 heads do not divide. On CUDA, try 1.'\nraise ValueError(text)",
        "if 1:\n    raise ValueError('gpu_memory_utilization is over 1')",
        "EagleModelMixin",
        "from json import renamed",
        "import a_package_that_the_image_lacks",
        "if not current_platform:\n    x = 1\n    raise ValueError('no')",
        "raise ModuleNotFoundError('gone', name='vllm.gone')",
    ],
)
def test_a_fault_of_the_code_or_the_settings_is_one(tmp_path, source):
    assert lack(error_of(tmp_path, source)) is None


@pytest.mark.parametrize(
    ("source", "path", "lacking"),
    [
        ("weight = None\nassert getattr(weight, 'is_cuda', 0), 'no'", MODEL, "GPU"),
        ("{}['sm_121']", KERNEL, "GPU"),
        ("if 0:\n    import fast\nfast", MODEL, "GPU"),
        ("import json.native_part", MODEL, "GPU"),
        ("raise ValueError('no') from FileNotFoundError('t.jinja')", MODEL, "file"),
        ("raise ValueError('it has custom code')", MODEL, "remote code"),
    ],
)
def test_what_another_machine_might_have_is_a_lack(tmp_path, source, path, lacking):
    assert lacking in lack(error_of(tmp_path, source, path))


def test_a_rule_about_kernels_counts_only_on_the_recipes_own_chip(tmp_path):
    error = error_of(tmp_path, NO_KERNEL, KERNEL)
    assert lack(error) is None and "run.chip" in lack(error, names_chip=False)


@pytest.mark.parametrize(
    ("module", "is_excused"), [("aiter.jit", True), ("vllm._rocm_C", True), ("deep_gemm", False)]
)
def test_a_library_that_did_not_load_excuses_its_own_refusals(
    tmp_path, monkeypatch, module, is_excused
):
    monkeypatch.setitem(UNLOADABLE, module, OSError())
    assert bool(lack(error_of(tmp_path, NO_KERNEL, KERNEL))) == is_excused


@pytest.mark.parametrize(("module", "is_excused"), [("dateutil.tz.win", False), ("fla", True)])
def test_a_short_module_name_inside_a_word_excuses_nothing(
    tmp_path, monkeypatch, module, is_excused
):
    monkeypatch.setitem(UNLOADABLE, module, ImportError())
    source = "raise ValueError('No valid backend for has_sliding_window: FLA_ATTN')"
    assert bool(lack(error_of(tmp_path, source, KERNEL))) == is_excused


@pytest.mark.parametrize(
    ("source", "path", "is_refusal"),
    [
        ("raise ValueError('No common block size')", "vllm/v1/worker/utils.py", True),
        ("assert None", "vllm/v1/worker/utils.py", False),
        ("None.shape", MODEL, False),
        ("raise RuntimeError('Old-style kernel')", "vllm/lora/layers/moe.py", False),
    ],
)
def test_after_the_weights_were_left_out_only_a_worded_rule_counts(
    tmp_path, source, path, is_refusal
):
    assert (lack(error_of(tmp_path, source, path), is_early=False) is None) == is_refusal


def test_a_quantisation_may_be_described_in_a_file_that_was_not_read(tmp_path):
    error = error_of(tmp_path, NO_KERNEL, "vllm/fused_moe/oracle/unquantized.py")
    assert lack(error) is None and "another file" in lack(error, is_all_in_config=False)


def test_the_input_that_pydantic_quotes_decides_nothing():
    class Config(BaseModel):
        device: str

        @model_validator(mode="after")
        def refuse(self):
            raise ValueError("too\nmany")

    with pytest.raises(ValueError) as caught:
        Config(device="cuda")
    assert (lack(caught.value), describe(caught.value)) == (None, "ValueError: too many")
