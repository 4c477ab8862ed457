"""From merged YAML to a Profile, with the rules that span keys or reach other files."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from rocmfleet.problems import InputError, Problem, suggest
from rocmfleet.profile.document import read_text
from rocmfleet.profile.merge import Merged, argument_name
from rocmfleet.profile.model import (
    PYTORCH_WORKLOADS,
    Archive,
    Checks,
    Driver,
    Patch,
    Profile,
    Rocm,
    is_core_sdk,
    release,
)
from rocmfleet.profile.secrets import is_secret
from rocmfleet.profile.values import MAX_ENVIRONMENT_BYTES, MAX_VARIABLES

MAX_PATCH_BYTES = 8 << 20
# The keys that become fields of a Profile. `description` is for people.
RESOLVED_KEYS = (
    *("description", "gpu", "rocm", "fixes", "accept_risk", "module_options", "kernel_args", "env"),
    *("prepend", "devices", "services", "users", "adopt", "runtime", "pythons", "driver", "tuning"),
    *("onnx", "checks", "reboot", "disk_unlock"),
)
DRIVER_KEYS = {
    "in-tree": ((), ()),
    "amdgpu-dkms": (("version",), ("mirror", "key")),
    "patched": (("archive", "sha256"), ("directory", "patches")),
}


def read_patch(folder: Path, name: str) -> Patch:
    return name, read_text(folder / name, name, MAX_PATCH_BYTES)


class Resolver:
    def __init__(self, merged: Merged, root: Path, where: str) -> None:
        self.merged, self.data, self.root, self.where = merged, merged.data, root, where
        self.problems = list(merged.problems)

    def object_to(self, key: str, message: str, hint: str = "") -> None:
        origin = self.merged.origins.get(tuple(key.split(" ")), self.where)
        self.problems.append(Problem(origin, message, hint))

    def items(self, key: str) -> tuple[str, ...]:
        return tuple(self.data.get(key, ()))

    def file(self, key: str, name: str) -> str:
        try:
            return read_patch(self.root, name)[1]
        except InputError as error:
            self.object_to(key, str(error), "Paths start at the fleet folder.")
            return ""

    def archive(self, key: str) -> Archive:
        given = self.data[key]
        path = self.root / given["archive"]
        if not path.is_file():
            self.object_to(
                f"{key} archive", f"There is no file {given['archive']}.", "Paths start at the fleet folder."
            )
        return Archive(path, given["sha256"].lower())

    def repository(self, key: str) -> dict[str, str]:
        given = self.data[key]
        text = self.file(f"{key} key", given["key"]) if "key" in given else ""
        if text and "BEGIN PGP PUBLIC KEY BLOCK" not in text:
            self.object_to(
                f"{key} key", f"{given['key']} is not a public key.", "Use `gpg --armor --export`."
            )
        if given.get("mirror", "").startswith("http:") and "key" not in given:
            self.object_to(
                f"{key} mirror", "A key fetched over plain HTTP could be anyone's.", "Give `key` too."
            )
        return {"mirror": given.get("mirror", "").rstrip("/"), "key": text}

    def rocm(self) -> Rocm | None:
        if "rocm" not in self.data:
            return None
        given = self.data["rocm"]
        rocm = Rocm(
            given.get("version", ""), given.get("source", "existing"), tuple(given.get("packages", ()))
        )
        if rocm.source != "distro" and not rocm.version:
            self.object_to("rocm", "`rocm` has no `version`.", "Add one, such as `version: 6.2.4`.")
        elif rocm.source == "amd" and not is_core_sdk(rocm.version) and len(release(rocm.version)) < 3:
            message = f"AMD has a repository for each exact version, and {rocm.version} is several."
            self.object_to("rocm version", message, f"Write one, such as {rocm.version}.0.")
        return replace(rocm, **self.repository("rocm"))  # type: ignore[arg-type]

    def driver(self) -> Driver | None:
        if "driver" not in self.data:
            return None
        given = self.data["driver"]
        source = given.get("source", "patched" if "archive" in given else "")
        if source not in DRIVER_KEYS:
            self.object_to(
                "driver", f"`{source}` is not a source of the driver.", suggest(source, DRIVER_KEYS)
            )
            return None
        required, optional = DRIVER_KEYS[source]
        missing, extra = set(required) - given.keys(), given.keys() - {"source", *required, *optional}
        for key in sorted(missing | extra):
            self.object_to(
                "driver", f"The driver `{source}` {'needs' if key in missing else 'takes no'} `{key}`."
            )
        if missing:
            return None
        repository = self.repository("driver")
        return Driver(
            source,
            given.get("version", ""),
            repository["mirror"],
            repository["key"],
            self.archive("driver") if source == "patched" else None,
            given.get("directory", Driver.directory),
            tuple((name, self.file("driver patches", name)) for name in given.get("patches", ())),
        )

    def runtime(self) -> Archive | None:
        given = self.data.get("runtime")
        if given is not None and set(given) not in ({"archive", "sha256"}, {"build"}):
            self.object_to("runtime", "`runtime` takes `archive` with `sha256`, or else `build`.")
            return None
        return self.archive("runtime") if given and "archive" in given else None

    def checks(self) -> Checks:
        given: dict[str, Any] = self.data.get("checks", {})
        chosen = given.get("workloads", ())
        names = (workload for name in chosen for workload in (PYTORCH_WORKLOADS if name == "all" else [name]))
        if given.get("user") == "root":
            self.object_to("checks user", "Checks are not run as root.", "Name an ordinary user.")
        if "onnx" in chosen and "onnx" not in self.data:
            self.object_to(
                "checks workloads onnx",
                "This workload runs in the host's `onnx` mode.",
                "Add `onnx: {mode: auto}`.",
            )
        return Checks(
            given.get("python", Checks.python),
            given.get("user", ""),
            int(given.get("timeout", Checks.timeout)),
            tuple(dict.fromkeys(names)),
            given.get("commands", {}),
        )

    def contradictions(self) -> None:
        env, options = self.data.get("env", {}), self.data.get("module_options", {})
        for name in env.keys() & self.data.get("prepend", {}).keys():
            self.object_to(f"env {name}", f"{name} is under both `env` and `prepend`.", "Keep one.")
        for name in env if self.data.get("devices") else ():
            if name.endswith("_VISIBLE_DEVICES"):
                self.object_to(
                    f"env {name}", f"{name} would filter the GPUs of `devices` again.", "Keep one."
                )
        for argument in self.items("kernel_args"):
            module, _, name = argument_name(argument).partition(".")
            if name in options.get(module, {}):
                self.object_to(
                    f"kernel_args {argument}", f"{module}.{name} is under `module_options` too.", "Keep one."
                )
        if self.data.get("tuning") and "rocforge-tuning" not in self.items("fixes"):
            self.object_to(
                "tuning", "`tuning` adjusts a fix that is not asked for.", "Add `rocforge-tuning` to `fixes`."
            )

    def environment_size(self) -> None:
        env = self.data.get("env", {})
        variables = env | {name: ":".join(folders) for name, folders in self.data.get("prepend", {}).items()}
        size = sum(len(f"{name}={value}\n".encode()) for name, value in variables.items())
        if len(variables) > MAX_VARIABLES or size > MAX_ENVIRONMENT_BYTES:
            self.object_to(
                "env" if env else "prepend",
                f"There are {len(variables)} variables in {size >> 10} KiB, and the limit is {MAX_VARIABLES} "
                f"in {MAX_ENVIRONMENT_BYTES >> 10} KiB: not far above it, logins stop working.",
                "Put the rest in a file that the program itself reads.",
            )

    def secrets(self) -> None:
        """Refuse what would put a secret into files that every user of a host can read."""
        given = {f"env {name}": value for name, value in self.data.get("env", {}).items()}
        given |= {f"{key} mirror": self.data.get(key, {}).get("mirror", "") for key in ("rocm", "driver")}
        for key, value in given.items():
            name = key.partition(" ")[2]
            if is_secret(name, value) and name not in self.items("accept_risk"):
                place = "apt's auth.conf.d" if name == "mirror" else "a file that only its user can read"
                self.object_to(
                    key,
                    f"`{name}` looks like a secret, and every user of a host could read it.",
                    f"Keep it in {place}. To go ahead anyway, add `{name}` to `accept_risk`.",
                )

    def profile(self, name: str) -> Profile:
        self.contradictions()
        self.environment_size()
        self.secrets()
        options = self.data.get("module_options", {})
        profile = Profile(
            name=name,
            data=self.data,
            gpu=tuple(gpu.lower() for gpu in self.items("gpu")),
            rocm=self.rocm(),
            fixes=self.items("fixes"),
            accept_risk=self.items("accept_risk"),
            module_options={module: values for module, values in options.items() if values},
            kernel_args=self.items("kernel_args"),
            env=self.data.get("env", {}),
            prepend={name: folders for name, folders in self.data.get("prepend", {}).items() if folders},
            devices=tuple(device.lower() for device in self.items("devices")),
            services=tuple(
                sorted({re.sub(r"(\.service)?$", ".service", s, count=1) for s in self.items("services")})
            ),
            users=self.items("users"),
            adopt=self.items("adopt"),
            archive=self.runtime(),
            recipe=self.data.get("runtime", {}).get("build", ""),
            pythons=tuple(path.rstrip("/") for path in self.items("pythons")),
            driver=self.driver(),
            tuning=self.data.get("tuning", {}),
            onnx_mode=self.data["onnx"].get("mode", "auto") if "onnx" in self.data else "",
            checks=self.checks(),
            manual_reboot=self.data.get("reboot") == "manual",
            unlocks_disks=self.data.get("disk_unlock") == "automatic",
            other_keys={key: value for key, value in self.data.items() if key not in RESOLVED_KEYS},
        )
        if self.problems:
            raise InputError(*self.problems)
        return profile
