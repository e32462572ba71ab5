"""Defaults and choices that the command and the Python API share. Importing this is cheap."""

from typing import Literal

BACKBONE = "dinov2-small"
TEXTURE_BACKBONE = "resnet18"
DOMAIN_BACKBONE = "resnet18"
SIZE = 224
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
VIEWS = 12
DEVICE = "auto"
SEED = 0
FRAME_RATE = 1.0
MIN_SCORE = 0.25
PredictionFormat = Literal["csv", "coco", "yolo"]

MapMethod = Literal["evidence", "occlusion"]
MAP_METHOD: MapMethod = "evidence"
MAPS = 8
SAMPLE = 400
OCCLUSION_SQUARE = 16
OCCLUSION_STRIDE = 8
COSTED_CAUSES = 3

Method = Literal["refine", "none", "levels", "network", "finetune"]
METHOD: Method = "refine"

Preset = Literal["default", "paper"]
Part = Literal["head", "last", "all"]
Adversary = Literal["none", "dann", "cdan"]

Pairs = Literal["plain", "dam", "refine"]
Whole = Literal["frozen", "finetuned"]
Patches = Literal["shared", "crops"]
Grouping = Literal["domainness", "random"]

MAX_LOSS = 10.0
MONITOR_SAMPLE = 1000
MONITOR_DATABASE = "monitor.sqlite"

HOST = "127.0.0.1"
PORT = 8340

MATCHES = 5
SWEEP_VALUES = (0.0, 0.005, 0.01, 0.015, 0.02)
DEMO_FOLDER = "rootshift-demo"

UpAxis = Literal["x", "y", "z"]
