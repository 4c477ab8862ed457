"""The GPU agents in rocminfo's output. Their names repeat any override; their chip ids do not."""

import re
from dataclasses import dataclass

from rocmfleet.hardware import targets


@dataclass(frozen=True)
class Agent:
    name: str
    device: int

    @property
    def real(self) -> str:
        return targets.TARGET_OF_DEVICE.get(self.device, self.name)

    def __str__(self) -> str:
        return self.name if self.real == self.name else f"{self.real} as {self.name}"


def agents(output: str) -> list[Agent]:
    listed = []
    for section in re.split(r"(?m)^Agent [0-9]+\s*$", output)[1:]:
        # An agent's own fields come first; its instruction sets have a Name too.
        fields = dict(reversed(re.findall(r"(?m)^\s+([A-Za-z ]+):[ \t]+(\S+)", section)))
        if fields.get("Device Type") == "GPU":
            chip = re.match(r"[0-9]*", fields.get("Chip ID", ""))
            listed.append(Agent(fields.get("Name", ""), int(chip[0] or 0) if chip else 0))
    return listed
