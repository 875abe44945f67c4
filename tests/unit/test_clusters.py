"""The printed Slurm script and Apptainer command, run against programs that record them."""

import json
import sys

import pytest

from tests.support.project import AWKWARD, REPO, after, need, run
from vllm_images import atomic, open_project
from vllm_images.errors import BadInput
from vllm_images.progress import Reporter

IMAGE = "127.0.0.1:1/team/images:t"
DIGEST = "sha256:" + "0" * 64
# It runs each task's command as the container would, with itself in the launcher's place.
RECORDER = f"""#!{sys.executable} -IS
import json, os, subprocess, sys
name, words = os.path.basename(sys.argv[0]), sys.argv[1:]
if name == "scontrol":
    sys.exit(print("first\\nsecond"))
if "mkdir" in words:
    os.execvp("mkdir", words[words.index("mkdir") :])
print(json.dumps({{"words": words, "env": dict(os.environ)}}), flush=True)
if name != "serve":
    start = min(words.index(each) for each in ("/bin/sh", "/usr/bin/env") if each in words)
    serve = os.path.dirname(sys.argv[0]) + "/serve"
    command = [serve if each == "/opt/vllm-images/serve" else each for each in words[start:]]
    for rank in range(2 if "--nodes=2" in words else 1):
        subprocess.run(command, env=os.environ | {{"SLURM_PROCID": str(rank)}}, check=True)
"""


class Notes(Reporter):
    text = ""

    def say(self, message):
        self.text += message


@pytest.fixture
def started(project, tmp_path):
    for name in ("srun", "scontrol", "apptainer", "serve"):
        atomic.write(tmp_path / "bin" / name, RECORDER.encode(), 0o755)

    def start(form, shell=None, code=0, **options):
        text = open_project(project.root).deployment("t", form, **{"image": IMAGE} | options)
        env = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "HOME": f"{tmp_path}/home", "HF_HOME": ""}
        env |= {"SLURM_JOB_NODELIST": "n[1-2]", "X": "expanded", **(shell or {})}
        done = run("bash", "-c", text, env=env, code=code, cwd=tmp_path)
        return done.stderr if code else [json.loads(each) for each in done.stdout.splitlines()]

    return start


def test_every_targets_scripts_pass_shellcheck(tmp_path):
    opened = open_project(REPO)
    for target in opened.targets:
        for form in ("slurm", "apptainer"):
            text = opened.deployment(target, form, mounts=["~/a:/a", "data:/b"])
            (tmp_path / f"{target}.{form}").write_text(text)
    # Each rank's subshell sets its own variables, on purpose.
    command = [need("shellcheck"), "--shell=bash", "--exclude=SC2030,SC2031"]
    assert run(*command, *tmp_path.iterdir()).stdout == ""


@pytest.mark.parametrize("form", ["slurm", "apptainer"])
def test_text_stays_text_and_a_secret_is_in_no_argument(project, started, form):
    project.recipe(env={"BAKED": '"${X}"'}, profiles={"p": {"args": {"seed": 1}}})
    given = ["--chat-template", f"{AWKWARD}\n#SBATCH --nodes=9"]
    options = {"profile": "p", "arguments": given, "env": [f"A={AWKWARD}", "PATH=/nowhere"]}
    tool, launcher = started(form, {"HF_TOKEN": "s3cret"}, **options)
    assert launcher["words"] == ["--profile", "p", *given]
    assert [launcher["env"][each] for each in ("A", "BAKED")] == [AWKWARD, '"${X}"']
    assert launcher["env"]["COMPILE_CACHE_ROOT"] == "/cache/huggingface/compiled"
    assert "s3cret" not in str(tool["words"]) and tool["env"]["PATH"] != "/nowhere"
    if form == "slurm":
        assert "--container-env=HF_TOKEN,VLLM_API_KEY" in tool["words"]
    else:
        assert tool["env"]["APPTAINERENV_HF_TOKEN"] == "s3cret"
        assert "APPTAINERENV_VLLM_API_KEY" not in tool["env"]


def test_two_nodes_get_their_ranks_and_head_from_slurm(project, started):
    project.recipe(run={"nodes": 2, "host_env": ["VLLM_HOST_IP", "NCCL_IB_HCA"]})
    shell = {"VLLM_HOST_IP": "login", "NCCL_IB_HCA": "mlx5", "PYTHONPATH": "/mine"}
    srun, first, second = started("slurm", shell)
    shared = ["--nnodes", "2", "--master-addr", "first", "--node-rank"]
    assert (first["words"], second["words"]) == ([*shared, "0"], [*shared, "1", "--headless"])
    assert "--kill-on-bad-exit=1" in srun["words"]
    assert shell.keys() & second["env"].keys() == {"NCCL_IB_HCA"}
    _, launcher = started("apptainer", {"MASTER_ADDR": "head"}, rank=1)
    assert after(launcher["words"], "--master-addr") == "head" and "--headless" in launcher["words"]


def test_home_and_volumes_become_folders_of_whoever_starts_it(project, started, tmp_path):
    project.recipe(run={"mounts": ["~/m:/m:ro", "data:/d"], "devices": ["/dev/kfd"]})
    home, volume = tmp_path / "home", tmp_path / "home/.local/share/vllm-images/volumes/data"
    mounts = [f"{home}/.cache/huggingface:/cache/huggingface", f"{home}/m:/m:ro", f"{volume}:/d"]
    mounts += ["/dev/kfd:/dev/kfd"]
    assert f"--container-mounts={','.join(mounts)}" in started("slurm")[0]["words"]
    assert volume.is_dir() and (home / ".cache/huggingface").is_dir()
    words = started("apptainer", {"ROCR_VISIBLE_DEVICES": "4"})[0]["words"]
    assert [words[at + 1] for at, each in enumerate(words) if each == "--bind"] == mounts
    assert "--rocm" not in words


def test_a_path_that_the_tool_would_misread_is_refused(project, started):
    project.recipe()
    for path in ("/a,b", "/a b", "/a$(b)", '/a"'):
        with pytest.raises(BadInput, match="pyxis cannot mount"):
            started("slurm", mounts=[f"{path}:/m"])
    assert "pyxis cannot mount" in started("slurm", {"HF_HOME": "/a,b"}, code=2)
    with pytest.raises(BadInput, match="Apptainer cannot mount"):
        started("apptainer", mounts=["/m:/a,b"])
    assert "/a $b:/m" in started("apptainer", mounts=["/a $b:/m"])[0]["words"]
    with pytest.raises(BadInput, match="a variable's name"):
        started("apptainer", env=["A;b"])


@pytest.mark.parametrize(
    ("image", "enroot", "apptainer"),
    [
        (IMAGE, "127.0.0.1:1#team/images:t", f"docker://{IMAGE}"),
        (f"a.invalid/b:t@{DIGEST}", f"a.invalid#b:{DIGEST}", f"docker://a.invalid/b@{DIGEST}"),
        ("team/b:t", "registry-1.docker.io#team/b:t", "docker://docker.io/team/b:t"),
        ("/my images/b", "/my images/b", "/my images/b"),
        (None, "./t.sqsh", "./t.sif"),  # the project's local name is never sent to Docker Hub
    ],
)
def test_each_tool_gets_its_own_form_of_the_images_name(project, started, image, enroot, apptainer):
    project.recipe()
    assert f"--container-image={enroot}" in started("slurm", image=image)[0]["words"]
    assert apptainer in started("apptainer", image=image)[0]["words"]


def test_what_cannot_be_carried_or_known_is_said(project):
    project.recipe(
        serve={"model": "m", "args": {"tensor-parallel-size": 2}}, run={"network": "none"}
    )
    open_project(project.root, reporter=(notes := Notes())).deployment("t", "slurm")
    for words in (
        "gives its container no GPU",
        "not the Docker network none",
        "enroot import -o ./t.sqsh",
    ):
        assert words in notes.text
