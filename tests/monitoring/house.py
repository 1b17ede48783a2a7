"""A gateway with one of each back end, and two keys. Only the cloud and the server are stand-ins.

The box runs a real engine on the CPU, which reads a card from a stand-in for NVML.
"""

import contextlib
import os
from unittest import mock

from clients.replay import KEY, Replay, qwen_like_tokenizer
from gateway.harness import Gateway, user, wait_until
from gateway.provider import Provider

MODEL = "qwen3.5"  # and the name of its engine
ODD_MODEL = '<b>"\\n\\ 大'
ODD_CARD = b'RTX "3090"\n\\\xff\x01'
GUEST = {"Authorization": "Bearer guest-secret"}


class House(Gateway):
    def box_status(self):
        return next(one for one in self.status()["engines"] if one["name"] == MODEL)

    def ask(self, text="Say hello.", model=MODEL, **options):
        return self.chat(user(text), model=model, **options)[0]


@contextlib.contextmanager
def open_house(build, folder, tokenizer_file):
    (folder / "libnvidia-ml.so.1").symlink_to(build.resolve() / "libfake_nvml.so")
    driver = {"LD_LIBRARY_PATH": str(folder), "nvmlDeviceGetName": os.fsdecode(ODD_CARD)}
    with contextlib.ExitStack() as stack:
        with mock.patch.dict(os.environ, driver):
            box = Replay(build, folder, qwen_like_tokenizer(tokenizer_file), MODEL, 4096, 2)
        stack.enter_context(box).say("One, two, three, four, five, six.")
        pages = {"/v1/models": {"data": [{"id": "big", "max_model_len": 4096}]}}
        provider = stack.enter_context(Provider(pages=pages))
        server = provider.engine(model=ODD_MODEL)
        config = {
            "engines": [box.entry(), server],
            "cloud": [provider.config(model=MODEL, url=server["url"], max_output=100)],
            "policy": {"budget": {"daily": 100}, "overflow_on": []},
            "keys": [
                {"name": "owner", "key_env": "OWNER_KEY", "admin": True, "cloud": True},
                {"name": "guest", "key_env": "GUEST_KEY", "models": [MODEL]},
            ],
        }
        keys = {"REPLAY_KEY": KEY, "OWNER_KEY": "owner-secret", "GUEST_KEY": "guest-secret"}
        house = stack.enter_context(House(build, folder, config, env=keys, key="owner-secret"))
        house.box, house.config = box, config
        house.wait_healthy()
        wait_until(lambda: house.metric("engine_up") == 2 and house.metric("gpu_info"), "the card")
        yield house
