"""The papers' formulas written directly, without optimizations. They use the networks only for their weights."""

import math
from itertools import product

import torch
from torch.nn import functional as F


def randomize_weights(module):
    """Return `module` in float64 and eval mode with every tensor random, since zeros and ones can mask an error."""
    generator = torch.Generator().manual_seed(0)
    module = module.double().eval()
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            std = 0.5 if tensor.dim() == 1 or "table" in name else tensor[0].numel() ** -0.5
            tensor.copy_(torch.randn(tensor.shape, generator=generator) * std)
            if name.endswith("running_var"):
                tensor.abs_().add_(0.5)
    return module


def run_mlp(layers, x):
    hidden = layers.linear1(x)
    return layers.linear2(hidden * (1 + torch.erf(hidden / math.sqrt(2))) / 2)


class WindowPartition:
    """Swin's window partition: pad, roll, split and mask."""

    def __init__(self, block, x):
        self.grid = x.shape[1:4]
        self.window_size = block.attention.window_size
        self.size = [min(n, self.window_size) for n in self.grid]
        shift = self.window_size // 2 if block.attention.shifted else 0
        self.shift = [shift if n > self.window_size else 0 for n in self.grid]
        self.padded = [math.ceil(n / w) * w for n, w in zip(self.grid, self.size, strict=True)]

    def _split_windows(self, x):
        """(B, D, H, W, C) on the padded grid to (B, windows, tokens, C)."""
        a, b, c = self.size
        d, h, w = self.padded
        x = x.reshape(len(x), d // a, a, h // b, b, w // c, c, -1).permute(0, 1, 3, 5, 2, 4, 6, 7)
        return x.reshape(len(x), -1, a * b * c, x.shape[-1])

    def partition(self, x):
        pad_d, pad_h, pad_w = (padded - size for padded, size in zip(self.padded, self.grid, strict=True))
        x = F.pad(x, (0, 0, 0, pad_w, 0, pad_h, 0, pad_d))
        return self._split_windows(x.roll([-s for s in self.shift], (1, 2, 3)))

    def merge(self, x):
        a, b, c = self.size
        d, h, w = self.padded
        x = (
            x.reshape(len(x), d // a, h // b, w // c, a, b, c, -1)
            .permute(0, 1, 4, 2, 5, 3, 6, 7)
            .reshape(len(x), d, h, w, -1)
        )
        return x.roll(self.shift, (1, 2, 3))[:, : self.grid[0], : self.grid[1], : self.grid[2]]

    def compute_bias(self, table):
        """The relative position bias, with -100 between tokens that only the cyclic shift made adjacent."""
        coordinates = torch.tensor(list(product(*map(range, self.size))), device=table.device)
        offset = coordinates[:, None] - coordinates[None] + self.window_size - 1
        span = 2 * self.window_size - 1
        bias = table.view(span, span, span, -1)[offset[..., 0], offset[..., 1], offset[..., 2]].permute(2, 0, 1)
        axes = [torch.arange(p, device=table.device) >= p - s for p, s in zip(self.padded, self.shift, strict=True)]
        wrapped = self._split_windows(torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)[None])[0]
        return bias + (-100 * (wrapped[:, :, None] != wrapped[:, None]).any(-1))[:, None]


def _project_windows(block, windows, x):
    return [
        part.unflatten(-1, (block.attention.num_heads, -1)).transpose(2, 3)
        for part in block.qkv(windows.partition(block.attention_norm(x))).chunk(3, -1)
    ]


def _attend_with_residuals(block, windows, x, q, k, v, scale):
    weights = (scale * q @ k.mT + windows.compute_bias(block.relative_position_bias_table)).softmax(-1)
    u = x + windows.merge(block.proj((weights @ v).transpose(2, 3).flatten(3)))
    return u + run_mlp(block.mlp, block.mlp_norm(u))


def run_encoder_block(block, x):
    windows = WindowPartition(block, x)
    q, k, v = _project_windows(block, windows, x)
    return _attend_with_residuals(block, windows, x, q, k, v, q.shape[-1] ** -0.5), (k, v)


def compute_fourier_encoding(x, base):
    m = 2 * math.ceil(x.shape[-1] / 6)
    frequencies = torch.tensor([base ** (-2 * j / m) for j in range(m // 2)], dtype=x.dtype, device=x.device)
    coordinates = torch.meshgrid(
        *(torch.arange(n, dtype=x.dtype, device=x.device) for n in x.shape[1:4]), indexing="ij"
    )
    features = []
    for coordinate in coordinates:
        angles = coordinate[..., None] * frequencies
        features += [angles.sin(), angles.cos()]
    return torch.cat(features, -1)[..., : x.shape[-1]]


def run_decoder_block(block, x, encoded, weights=(0.5, 0.5), cross_power=-1.0, base=10_000):
    windows = WindowPartition(block, x)
    q, k, v = _project_windows(block, windows, x)
    self_path = _attend_with_residuals(block, windows, x, q, k, v, q.shape[-1] ** -0.5)
    cross_path = _attend_with_residuals(block, windows, x, q, *encoded, q.shape[-1] ** cross_power)
    return (
        weights[0] * self_path
        + weights[1] * cross_path
        + run_mlp(block.mlp, block.mlp_norm(compute_fourier_encoding(x, base)))
    )


def run_gns(block, x):
    half = x.shape[-1] // 2
    branch = x[..., half:].permute(0, 4, 1, 2, 3)
    for layer in block.branch:
        if isinstance(layer, torch.nn.Conv3d):
            groups = half if layer.weight.shape[-1] == 3 else 1
            branch = F.conv3d(branch, layer.weight, padding="same", groups=groups)
        else:
            branch = layer(branch)
    result = torch.empty_like(x)
    result[..., 0::2] = x[..., :half]
    result[..., 1::2] = branch.permute(0, 2, 3, 4, 1)
    return result


def run_ecsa(block, x):
    def apply_gate(layers, t):
        return t * torch.sigmoid(layers.excite(layers.squeeze(t.flatten(1, 3).mean(1)).relu()))[:, None, None, None]

    u = block.attention_norm(x)
    query_key = apply_gate(block.query[1], block.query[0](u)) * apply_gate(block.key[1], block.key[0](u))
    scores = F.conv3d(
        query_key.permute(0, 4, 1, 2, 3), block.depthwise.weight, block.depthwise.bias, padding=3, groups=x.shape[-1]
    )
    v = x + block.proj(block.pointwise(scores.permute(0, 2, 3, 4, 1)).softmax(-1) * apply_gate(block.value, u))
    return v + run_mlp(block.mlp, block.mlp_norm(v))


def run_patch_merging(block, x):
    a, b, c = block.patch_size
    x = F.pad(x, (0, 0, 0, x.shape[3] % c, 0, x.shape[2] % b, 0, x.shape[1] % a))
    return block.proj(
        block.norm(torch.cat([x[:, i::a, j::b, k::c] for i, j, k in product(range(a), range(b), range(c))], -1))
    )


def unfold_patches(x, patch_size):
    a, b, c = patch_size
    parts = x.chunk(a * b * c, -1)
    result = x.new_empty(len(x), x.shape[1] * a, x.shape[2] * b, x.shape[3] * c, parts[0].shape[-1])
    for part, (i, j, k) in zip(parts, product(range(a), range(b), range(c)), strict=True):
        result[:, i::a, j::b, k::c] = part
    return result


def run_getnet(network, image, **fusion):
    size = image.shape[2:]
    kernel = network.patch_embed.proj.weight.unflatten(1, (4, 4, 4, -1)).permute(0, 4, 1, 2, 3)
    x = F.conv3d(
        F.pad(image, [n for s in size[::-1] for n in (0, -s % 4)]), kernel, network.patch_embed.proj.bias, stride=4
    )
    x = network.patch_embed.norm(x.permute(0, 2, 3, 4, 1))
    skips = []
    for stage in network.encoder:
        y, unshifted = run_encoder_block(stage.unshifted, x)
        y, shifted = run_encoder_block(stage.shifted, y)
        skips.append((x, unshifted, shifted))
        if hasattr(stage.gns, "branch"):
            y = run_gns(stage.gns, y)
        x = run_patch_merging(stage.merge, y)
    for block in network.bottleneck[:-1]:
        x = run_encoder_block(block.block, x)[0] if hasattr(block, "block") else run_ecsa(block, x)
    x = network.bottleneck[-1](x)
    for stage, (skip, unshifted, shifted) in zip(network.decoder, skips[::-1], strict=True):
        x = stage.expand.norm(unfold_patches(stage.expand.proj(x), stage.expand.patch_size))
        x = x[:, : skip.shape[1], : skip.shape[2], : skip.shape[3]]
        x = stage.expand.skip_proj(torch.cat([x, skip], -1))
        x = run_decoder_block(stage.unshifted, x, unshifted, **fusion)
        x = run_decoder_block(stage.shifted, x, shifted, **fusion)
    x = network.output.head(network.output.norm(unfold_patches(network.output.expand(network.norm(x)), (4, 4, 4))))
    return x.permute(0, 4, 1, 2, 3)[:, :, : size[0], : size[1], : size[2]]


def run_conv_norm(layers, x):
    conv, norm = layers[:2]
    weight = conv.weight
    if isinstance(norm, torch.nn.GroupNorm):
        centered = weight - weight.mean((1, 2, 3), keepdim=True)
        weight = centered / (centered.square().mean((1, 2, 3), keepdim=True) + 1e-5).sqrt()
    return norm(F.conv2d(x, weight, None, conv.stride, conv.padding))


def run_residual_block(block, x):
    y = run_conv_norm(block.conv1, x).relu()
    y = run_conv_norm(block.conv2, y).relu()
    y = run_conv_norm(block.conv3, y)
    if not isinstance(block.shortcut, torch.nn.Identity):
        x = run_conv_norm(block.shortcut, x)
    return (x + y).relu()


def run_shift_block(block, x):
    g = x.shape[-1] // 12
    shifted = x.clone()
    shifted[..., : 4 * g] = 0
    shifted[:, :, :-1, :g] = x[:, :, 1:, :g]
    shifted[:, :, 1:, g : 2 * g] = x[:, :, :-1, g : 2 * g]
    shifted[:, :-1, :, 2 * g : 3 * g] = x[:, 1:, :, 2 * g : 3 * g]
    shifted[:, 1:, :, 3 * g : 4 * g] = x[:, :-1, :, 3 * g : 4 * g]
    return shifted + run_mlp(block.mlp, block.mlp_norm(shifted))


def run_attention_block(block, x):
    q, k, v = (
        part.unflatten(-1, (block.num_heads, -1)).transpose(1, 2)
        for part in block.qkv(block.attention_norm(x).flatten(1, 2)).chunk(3, -1)
    )
    u = x + block.proj(((q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v).transpose(1, 2).reshape(x.shape))
    return u + run_mlp(block.mlp, block.mlp_norm(u))


def run_shift_transunet(network, image):
    height, width = image.shape[2:]
    if image.shape[1] == 1:
        image = image.repeat(1, 3, 1, 1)
    x = F.pad(image, (0, -width % 16, 0, -height % 16))
    encoded = {1: run_conv_norm(network.backbone.stem, x).relu()}
    x = F.max_pool2d(encoded[1], 3, 2, 1)
    for level, stage in enumerate(network.backbone.stages, 2):
        for block in stage:
            x = run_residual_block(block, x)
        encoded[level] = x
    tokens = (network.patch_embed(x) + F.interpolate(network.pos_embed, x.shape[2:], mode="bilinear")).permute(
        0, 2, 3, 1
    )
    tokens = network.mixer[0](tokens)
    for block in network.mixer[1:-1]:
        tokens = run_attention_block(block, tokens) if hasattr(block, "qkv") else run_shift_block(block, tokens)
    tokens = network.mixer[-1](tokens).permute(0, 3, 1, 2)

    def upsample(z):
        return F.interpolate(z, scale_factor=2, mode="bilinear", align_corners=True)

    decoded = {}
    for level, node in zip((4, 3, 2, 1), [network.decoder.bottleneck, *network.decoder.nodes], strict=True):
        if not hasattr(node, "fuse"):
            node_input = tokens if level == 4 else torch.cat([upsample(decoded[level + 1]), encoded[level]], 1)
            decoded[level] = getattr(node, "unit", node)(node_input)
            continue
        parts = [
            unit(F.max_pool2d(encoded[source_level], 2 ** (level - source_level)))
            for source_level, unit in enumerate(node.from_encoder, 1)
        ]
        for source_level, chain in zip(range(4, level, -1), node.from_decoder, strict=True):
            parts.append(decoded[source_level])
            for step in range(source_level - level):
                parts[-1] = chain[2 * step + 1](upsample(parts[-1]))
        if level == 4:
            parts.append(tokens)
        decoded[level] = node.fuse(torch.cat(parts, 1))
    return network.head(network.final_stage[1](upsample(decoded[1])))[:, :, :height, :width]
