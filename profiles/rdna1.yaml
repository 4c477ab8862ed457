description: Radeon RX 5700 XT. rocmfleet points out that mtype-local does nothing on it.
extends: lab-base
gpu: rdna1
fixes: [vm-defaults, mtype-local]
