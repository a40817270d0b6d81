"""The two reference networks. Each returns class scores; wrap it to get a loss that reports `main/loss`:

chainer.links.Classifier(SVHNNet())
VoxResNetLoss(VoxResNet())
"""

from .svhn import SVHNNet
from .voxresnet import VoxResNet, VoxResNetLoss

__all__ = ["SVHNNet", "VoxResNet", "VoxResNetLoss"]
