import shlex

import pytest

from tracekit.collect.redact import redact


@pytest.mark.parametrize(
    "command",
    [
        "train --token HIDE --lr 3",
        "train --wandb-api-key=HIDE",
        "train --apiKey HIDE",
        "train '--password=two HIDE'",
        "env AWS_SECRET_ACCESS_KEY=HIDE train",
        "train +logger.auth=HIDE",
        "train --data https://user:HIDE@example.com/data",
        "train --data 'https://example.com/data?X-Sig=HIDE&a=1'",
        "train --header 'Authorization: Bearer HIDE'",
        """train --config '{"hub": {"api_key": "a HIDE"}}'""",
        """sh -c 'export HF_TOKEN="a HIDE"; train --secret HIDE'""",
        "sh -c 'wandb login HIDE && train'",
        "train hf_HIDE" + "a1" * 15,
        "train HIDE" + "0f" * 18,
    ],
)
def test_secrets_are_hidden(command):
    assert "HIDE" not in " ".join(redact(shlex.split(command), {}))


def test_ordinary_words_are_kept():
    command = shlex.split(
        "torchrun --rdzv-endpoint=node:29400 /data/runs/a_long_name_of_an_experiment_2024/train.py "
        "--tokenizer gpt2 --max-tokens 100 --path x --author me --passes 2 lr=3e-4 https://example.com/data"
    )
    assert redact(command, {"HOME": "/data/runs"}) == command
