"""The same work as a user of the peer libraries would write it."""

import copy
import math

import timm
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torchvision import transforms


def captum_occlusion(network, image, *, at_once, square=16, stride=8, dtype=torch.float32):
    """Captum's map of the norm of the feature change, for a normalised `[3, H, W]` image."""
    from captum.attr import Occlusion

    layout = torch.contiguous_format if dtype == torch.float32 else torch.channels_last
    network = copy.deepcopy(network).to(image.device, dtype, memory_format=layout)

    def features(images):
        return network(images.to(dtype, memory_format=layout)).flatten(1).float()

    def run():
        with torch.no_grad():
            clean = features(image[None])
            # Captum reports f(clean) - f(occluded), so the change is negated.
            attribution = Occlusion(lambda x: -(features(x) - clean).norm(dim=1)).attribute(
                image[None],
                sliding_window_shapes=(3, square, square),
                strides=(3, stride, stride),
                baselines=0,
                perturbations_per_eval=at_once,
            )
        return attribution[0, 0].cpu().numpy()

    return run


class Photos(torch.utils.data.Dataset):
    def __init__(self, files, size=224):
        self.files = files
        self.transform = transforms.Compose(
            [
                transforms.Resize((size, size), transforms.InterpolationMode.BICUBIC),
                transforms.ToTensor(),
                transforms.Normalize(
                    timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
                ),
            ]
        )

    def __len__(self):
        return len(self.files)

    def __getitem__(self, row):
        return self.transform(Image.open(self.files[row]).convert("RGB"))


def timm_features(files, name, *, device="cpu", bfloat16=False):
    """A plain timm loop with a DataLoader, a worker for each core."""
    options = {"img_size": 224} if name.startswith("vit") else {}
    network = timm.create_model(name, pretrained=True, num_classes=0, **options).eval().to(device)
    loader = torch.utils.data.DataLoader(Photos(files), 32, num_workers=torch.get_num_threads())
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16, enabled=bfloat16):
        return torch.cat([network(batch.to(device)).float().cpu() for batch in loader])


def plain_cdan_step(backbone, width, classes, batch, device):
    """One step of CDAN in float32, on a batch that is decoded and on the device already."""
    bottleneck = nn.Sequential(nn.Linear(width, 256), nn.BatchNorm1d(256), nn.ReLU())
    classifier = nn.Linear(256, classes)
    discriminator = nn.Sequential(
        nn.Linear(1024, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1)
    )
    modules = nn.ModuleList([backbone, bottleneck, classifier, discriminator]).to(device).train()
    optimiser = torch.optim.SGD(modules.parameters(), 1e-3, momentum=0.9, weight_decay=5e-4)
    projections = [torch.randn(rows, 1024, device=device) for rows in (256, classes)]
    images = torch.randn(2 * batch, 3, 224, 224, device=device)
    labels = torch.randint(classes, (batch,), device=device)
    domains = torch.arange(2.0, device=device).repeat_interleave(batch)

    def step():
        embedding = bottleneck(backbone(images))
        logits = classifier(embedding)
        joint = (embedding @ projections[0]) * (logits.softmax(dim=1).detach() @ projections[1])
        joint = joint / math.sqrt(1024)
        joint.register_hook(torch.neg)
        loss = F.cross_entropy(logits[:batch], labels)
        loss = loss + F.binary_cross_entropy_with_logits(discriminator(joint)[:, 0], domains)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss

    return step
