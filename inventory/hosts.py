"""The practice lab that `make lab` starts. The addresses are given so that no name is looked up."""

radeon = [
    ("ws001", {"ssh_hostname": "127.78.0.2", "profile": "rdna1"}),
    ("ws002", {"ssh_hostname": "127.78.0.3", "profile": "rdna2"}),
    ("ws003", {"ssh_hostname": "127.78.0.4", "profile": "rdna3"}),
]
instinct = [("ws004", {"ssh_hostname": "127.78.0.5", "profile": "cdna2"})]
