"""A face embedder: a ResNet trained with the additive angular margin."""
