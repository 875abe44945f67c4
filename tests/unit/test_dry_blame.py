"""A dry start blames the image only for errors that a real start would meet too."""

import pytest
from pydantic import BaseModel, model_validator

from tests.support.project import write_files
from vllm_images.runtime.serving.dry.blame import describe, lack

MODEL = "vllm/model_executor/models/m.py"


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
        "raise ModuleNotFoundError('gone', name='vllm.gone')",
    ],
)
def test_a_fault_of_the_code_or_the_settings_is_one(tmp_path, source):
    assert lack(error_of(tmp_path, source)) is None


@pytest.mark.parametrize(
    ("source", "path", "lacking"),
    [
        ("if not current_platform:\n    x = 1\n    raise ValueError('no')", MODEL, "device"),
        ("raise ValueError('no')", "vllm/model_executor/kernels/k.py", "device"),
        ("if 0:\n    import fast\nfast", MODEL, "device"),
        ("import some_native_library", MODEL, "device"),
        ("raise ImportError('no', name='vllm._C')", MODEL, "device"),
        ("raise ValueError('no') from FileNotFoundError('t.jinja')", MODEL, "file"),
        ("raise ValueError('it has custom code')", MODEL, "remote code"),
    ],
)
def test_what_another_machine_might_have_is_a_lack(tmp_path, source, path, lacking):
    assert lacking in lack(error_of(tmp_path, source, path))


def test_the_input_that_pydantic_quotes_decides_nothing():
    class Config(BaseModel):
        device: str

        @model_validator(mode="after")
        def refuse(self):
            raise ValueError("too\nmany")

    with pytest.raises(ValueError) as caught:
        Config(device="cuda")
    assert (lack(caught.value), describe(caught.value)) == (None, "ValueError: too many")
