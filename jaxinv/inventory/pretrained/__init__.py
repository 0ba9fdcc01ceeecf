"""The policy `pretrained`: its weights, its range, and the distribution that it is trained on."""
