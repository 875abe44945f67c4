from tests.fixtures.bases import package
from vllm_images import open_project

BASHRC = """\
[ -z "$PS1" ] && return
HISTSIZE=1000
export LS_OPTIONS='--color=auto'
if [ -f ~/.bash_aliases ]; then
    . ~/.bash_aliases
fi
source /opt/kit/set_env.sh
export LD_PRELOAD=/usr/lib/libjemalloc.so.2:
export LD_LIBRARY_PATH=/opt/kit/lib:/usr/local/lib
"""


def test_check_names_what_only_the_bases_shell_gets_until_the_recipe_has_it(project, standins):
    files = {"/root/.bashrc": BASHRC, "/opt/kit/set_env.sh": ""}
    base = standins.base(package(standins.system.site) | files)
    project.recipe(base=base)
    open_project(project.root).lock()  # so that the hint comes from the index
    said = str(open_project(project.root).check().as_json())
    assert "/root/.bashrc sets up LD_PRELOAD, LD_LIBRARY_PATH, /opt/kit/set_env.sh, but" in said
    env = {"LD_PRELOAD": "/a.so", "LD_LIBRARY_PATH_APPEND": "/usr/local/lib"}
    project.recipe(base=base, env=env, serve={"model": "m", "source": "/opt/*/set_env.sh"})
    assert ".bashrc" not in str(open_project(project.root).check().as_json())
