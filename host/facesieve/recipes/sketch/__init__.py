"""Sketch-to-photo search: a ResNet-18 trained with triplets and a cross-batch memory."""
