#!/usr/bin/env bash
# Installs kitlib as a user of PyTorch would, and checks that it changes nothing there and finds bugs with no GPU.
# Usage: beside_pytorch.sh FOLDER VERSION, where FOLDER becomes the environment, of about 7 GB.
set -euo pipefail
project=$(realpath "$(dirname "$0")/..")
environment=$(realpath "$1")

"${PYTHON:-python3}" -m venv --clear "$environment"
cd "$environment"
bin/pip install --quiet --no-compile "torch==$2"
bin/python -W ignore -c 'import torch; assert torch.version.cuda, "this is not the CUDA build"'
bin/pip freeze > before.txt

bin/pip install --quiet --no-compile "${project}[triton]"
bin/pip check
bin/pip freeze > after.txt
if grep --invert-match --line-regexp --fixed-strings --file after.txt before.txt; then
    echo "Installing kitlib changed the packages above." >&2
    exit 1
fi

path=
for folder in ${PATH//:/ }; do
    [[ -e $folder/nvcc ]] || path+=${path:+:}$folder
done
for program in "$project"/.ci/bugs/*; do
    status=0
    env -i HOME="$HOME" PATH="$path" XDG_CACHE_HOME="$environment/cache" \
        bin/kitlib run "$program" > verdict.txt || status=$?
    line=$(grep --line-number 'the bug$' "$program" | cut -d: -f1)
    if [[ $status != 1 ]] || ! grep "^error: .* at $(basename "$program"):$line" verdict.txt; then
        cat verdict.txt
        echo "kitlib did not find the bug of $program." >&2
        exit 1
    fi
done
