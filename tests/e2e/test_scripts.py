"""Launch scripts as jobs. Real bash says what each of them means."""

import json
import os
import subprocess

import pytest
from harness import ROOT, TIMEOUT, Events, ballast, clean_environment, tool

EXAMPLE = ROOT / "examples/pretrain-tiny-moe.sh"

# Commands, and then words whose expansion depends on them.
CONSTRUCTS = {
    "quotes": (
        """A="a  'b c' "d" \\\n e\\"f \\$g \\h"; E=""; export B='$A' C=$A""",
        r"""$A "$A" x$A"y" $B "$C" $E "$E" '' $NO "$NO"z a\ b $'t\tu' a#b "$" $"l" ~/h""",
    ),
    "defaults": (
        'E=; S=s; : ${N:=n} "${Q:="q r"}"',
        '${E:-a} ${E-b} ${NO:-c d} "${NO:-c d}" ${NO:-"c d" e} ${S:+f "$Q"} ${NO:+g} $N "$Q" '
        "${NO:-${E:-$S}} ${S:?x} ${3:-h} \"${NO:-'i'}\"",
    ),
    "edits": (
        "P=a/b.c/d.tar.gz; R=P; L=(x1 y1)",
        "${P#*/} ${P##*/} ${P%.*} ${P%%.*} ${P/./-} ${P//[a-c]/_} ${P//\\//:} ${P/#a/z} ${P/%z} "
        '${#P} ${P:2:3} ${P: -2} ${P:1:-1} ${P^^} ${P^} ${!R} ${L[@]%1} ${P#"a*"}',
    ),
    "arrays": (
        'A=(a "b c"  # no (more)\n d); A+=($1 e); A[1]+=x; Z=(); declare -A M=([k]=v ["l m"]=w)\n'
        'M[n]=o; k=n; IFS=, read -ra I <<< "0,1,2"; D=3,4; J=(${D//,/ })',
        '"${A[@]}" ${A[@]} "${A[*]}" "x${A[@]}y" ${#A[@]} ${A[-1]} $A "${A[@]:1:2}" "${Z[@]}" '
        '${!A[@]} ${M[k]} ${M[$k]} "${M[l m]}" ${#I[@]} ${J[1]} ${A[1+1]}',
    ),
    "arguments": (
        'F=$1; shift; G=$#; set -eo pipefail; set -- "$@" z',
        '"$F" $G "$@" $* "$*" ${@:2}',
    ),
    "arithmetic": (
        'a=7; b="a+1"; let c=a*2 c++; ((d = c % 4, d <<= 2)); declare -i e=2*3',
        "$((a/2)) $((-a/2)) $((b*2)) $(($b*2)) $c $d $e $((2**3**2)) $((a>3?1:2)) $((010+0x10)) "
        "$((NO+1)) $[a-1] $(( (a+1)*(a-1) )) $((a<=7&&a!=0)) $((1<<62<<1)) $(expr $a \\* 2 + 1)",
    ),
    "conditions": (
        't() { if eval "$1"; then R+=y; else R+=n; fi; }; V=abc\n'
        "t '[ $V = abc ]'; t '[ $NO != a ]'; t '[ -n $NO ]'; t '[ -z \"$NO\" ]'; t '[ 10 -gt 9 ]'\n"
        "t '[[ $V == a* ]]'; t '[[ $V == \"a*\" ]]'; t '[[ 10 < 9 ]]'; t '! test a -eq 1'\n"
        "t '[ a = b -o ! c = d ]'; t '[[ -v V && ( a == b || $NO -le 0 ) ]]'; t '((0))'\n"
        "t '[[ $V =~ ^a(.|x)c$ ]]'; false && R+=1 || R+=2\n"
        "if false; then R+=3; elif [ 1 -ne 1 ]; then R+=4; else R+=5; fi\n"
        'case "$V" in x|y) R+=6;; (a?c) R+=7;& z) R+=8;; *) R+=9; esac',
        "$R ${BASH_REMATCH[1]}",
    ),
    "loops": (
        "for i in a {1..3} x{y,z} $(seq 2); do [ $i = 2 ] && continue; R+=$i; done\n"
        "for ((i=0; i<5; i++)); do for j in 1 2; do ((i == 2)) && break 2; R+=$i; done; done\n"
        "while [[ $# -gt 0 ]]; do case $1 in *=*) R+=${1#*=}; shift;; *) shift 1;; esac; done",
        "$R",
    ),
    "functions": (
        'x=1; function f { local x=$1 y; g; echo "$x$y"; }\ng()\n{\n y=2; return; y=3; }\n'
        "R=$(f 5); f 6 >/dev/null; (x=7); x=8 true; x=9 | true",
        "$R $x $y `f 4`",
    ),
    "documents": (
        "N=1; A=$(cat <<EOF\na \"$N\" \\\n b's\nEOF\n)\ncat >/dev/null <<'END'\n$(exit) \"\nEND\n"
        "read -r -d '' B <<-EOF\n\tc\n\td\n\tEOF\n: <<COMMENT\nN=2\nCOMMENT",
        "$A $B $N",
    ),
    "folders": (
        'H=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd); cd /usr/bin/..; U=$PWD; cd /',
        '"$H" $(basename $0 .sh) $U "$(dirname "$(realpath "$0")")"',
    ),
}


@pytest.mark.parametrize("name", CONSTRUCTS)
def test_words_are_those_that_bash_passes(name, tmp_path):
    commands, words = CONSTRUCTS[name]
    script = tmp_path.resolve() / "train.sh"
    script.write_text(f"{commands}\ntorchrun train.py --data-path first {words}\n")
    torchrun = tmp_path / "torchrun"
    torchrun.write_text("#!/bin/sh\nprintf '%s\\0' \"$@\"\n")
    torchrun.chmod(0o755)
    arguments = ["one two", "k=v", "three"]
    env = {"PATH": f"{tmp_path}:{clean_environment()['PATH']}", "HOME": "/home/me"}
    bash = subprocess.run(
        [tool("bash"), script, *arguments], env=env, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert bash.stdout.startswith("train.py\0"), bash.stderr
    want = [word and os.path.join("/", word) for word in bash.stdout.split("\0")[2:-1]]

    job = ballast("convert", script, "--json", "--", *arguments, env=env, cwd="/").stdout
    assert json.loads(job)["args"]["data_path"] == want


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_converted_job_has_the_same_plan(form, tmp_path):
    words = ["--lr", "0.30000000000000004", "--name", "a: 'b' #c", "--use-flash-attn", "--", "7"]
    job = tmp_path / "job.yaml"
    job.write_text(ballast("convert", EXAMPLE, *form, *words).stdout)
    plan = json.loads(ballast("validate", EXAMPLE, "--json", *words).stdout)["plan"]
    assert json.loads(ballast("validate", job, "--json").stdout)["plan"] == plan
    assert (plan["world_size"], int(plan["args"]["train_iters"])) == (2, 7)
    assert plan["args"]["lr"] == 0.1 + 0.2


def test_nothing_is_executed(tmp_path):
    script = tmp_path / "train.sh"
    script.write_text(
        "touch a; echo > b; : `touch c` <(touch d); eval 'touch e'\n"
        "torchrun --nproc_per_node 2 train.py --lr 1 --seed $(touch f) | tee g\n"
    )
    answer = json.loads(ballast("validate", "train.sh", "--json", status=2, cwd=tmp_path).stdout)
    [error] = answer["diagnostics"]
    assert error["flags"] == ["seed"]
    assert error["message"].startswith("train.sh:2: ")
    assert (answer["plan"]["world_size"], answer["plan"]["args"]["lr"]) == (2, 1)
    assert list(tmp_path.iterdir()) == [script]


def test_the_example_trains():
    result = ballast("run", EXAMPLE, "--json", "--env", "GPUS_PER_NODE=1", "--", "2")
    assert [int(tokens) for tokens in Events(result.stdout).column("tokens")] == [4 * 128] * 2
