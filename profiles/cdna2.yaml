description: Instinct MI210.
extends: lab-base
gpu: cdna2
fixes: [rocforge-tuning]
