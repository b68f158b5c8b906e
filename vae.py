"""Design a one-sheet frequency-selective surface with the class-prior VAE of Kim and Hong, JEES 24(2), 2024.

    python vae.py --pass-ghz 9.5 9.9 --stop-ghz 6.8 7.4 --out radome
    python vae.py --target curve.csv --out match
    python vae.py --report --out report

A design writes stack.toml and design.png, and exits with status 3 if it misses its target. The report scores three
seeds of both priors and writes latent.png. The data set and the networks are made in --dir on first use.
"""

import os
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import tqdm, trange

import fullwave
import plot
import store
import train
from cell import C_MM_GHZ, Sheet, Slab, Stack

CLASSES = "Jerusalem cross patch", "loaded cross patch", "Jerusalem cross slot", "loaded cross slot"
FREQ_GHZ = np.linspace(4.5, 15.5, 56)
PERIOD_MM, GAP_MM, BOARD = 15.0, 0.2, Slab(1.5, 4.4, 0.02)
PIXEL_MM = (np.arange(26) + 0.5) * PERIOD_MM / 52  # a quadrant of the paper's 52 x 52 mask; the others mirror it
LATENT, WIDTH, POLES = 16, 128, 6


def dimensions(kind: int, u: NDArray) -> dict[str, float]:
    """Millimetres from u (5,) in [0, 1]. Each range depends on those before it, so that every u is a valid shape."""

    def between(n: int, low: float, high: float) -> float:
        return round(low + float(u[n]) * (high - low), 3)

    l1 = between(0, 6, 14)
    w = between(1, GAP_MM, l1 / 12)
    l2, b = between(2, 2 * w + GAP_MM, 0.3 * l1), between(3, 2 * w + GAP_MM, 0.22 * l1)
    bars = {"A": between(4, l2 + 2 * GAP_MM, l1 - 2 * b - 2 * GAP_MM), "B": b}
    return {"L1": l1, "L2": l2, "w": w} | ({} if kind % 2 else bars)


def stack_for(kind: int, u: NDArray) -> Stack:
    """The outline of a cross, w wide, as copper or as an opening. A loaded cross has bars no longer than L2."""
    d = dimensions(kind, u)
    tip, arm, bar, w = d["L1"] / 2, d["L2"] / 2, d.get("A", d["L2"]) / 2, d["w"]
    neck = tip - d.get("B", w)
    walls = [(arm - w, arm - w, neck + w, arm), (neck, arm - w, neck + w, bar), (neck, bar - w, tip, bar)]
    walls += [(tip - w, -bar, tip, bar)]
    walls += [(x0, -y1, x1, -y0) for x0, y0, x1, y1 in walls]
    walls += [(-x1, y0, -x0, y1) for x0, y0, x1, y1 in walls]
    walls += [(y0, x0, y1, x1) for x0, y0, x1, y1 in walls]
    rects = tuple(map(tuple, np.unique(np.round(walls, 4), axis=0).tolist()))
    sheet = Sheet("copper" if kind < 2 else "opening", rects)
    return Stack("mm", 10.0, (PERIOD_MM, PERIOD_MM), 0.035, 5.8e7, None, (sheet, BOARD))


def solve(stack: Stack, freq_ghz: NDArray = FREQ_GHZ) -> NDArray:
    return np.vstack(fullwave.solve(stack, np.zeros((1, 0)), freq_ghz))  # complex (t or r, freq)


def decibels(r: Any) -> Tensor:
    return 20 * torch.as_tensor(r).abs().log10().float()


def metal(sheet: Any, x_mm: NDArray) -> NDArray:
    """Where a sheet has copper (x, y), on the grid x_mm by x_mm."""
    edges = np.array(sheet.rects)[..., None]
    inside = (edges[:, :2] <= x_mm) & (x_mm < edges[:, 2:])
    return (inside[:, 0].T @ inside[:, 1]) == (sheet.kind == "copper")


def mlp(inputs: int, outputs: int, hidden: int = 3) -> nn.Sequential:
    layers = [x for n in range(hidden) for x in (nn.Linear(WIDTH if n else inputs, WIDTH), nn.SiLU())]
    return nn.Sequential(*layers, nn.Linear(WIDTH, outputs))


class VAE(nn.Module):
    def __init__(self, prior: str) -> None:
        super().__init__()
        self.encoder, self.generator = mlp(2 * len(FREQ_GHZ), 2 * LATENT), mlp(LATENT, 4 + 5, 2)
        self.side, self.decoder = mlp(LATENT, 26 * 26, 1), mlp(4 + 5, WIDTH)
        self.poles, self.mask = nn.Linear(WIDTH, 3 * POLES), nn.Linear(WIDTH, 26 * 26)
        self.centres = nn.Buffer(torch.tensor([-3.0, -1, 1, 3])[:, None] * (prior == "classes"))

    def encode(self, db: Tensor) -> list[Tensor]:
        return self.encoder(torch.cat([db / 5 + 1, 4 * 10 ** (db / 20) - 3], -1)).chunk(2, -1)  # z: mean, log variance

    def generate(self, z: Tensor) -> tuple[Tensor, Tensor]:
        logits, u = self.generator(z).split([4, 5], -1)
        return logits, u.sigmoid()

    def decode(self, kind: Tensor, u: Tensor, ghz: Tensor) -> tuple[Tensor, Tensor]:
        """Complex r (cell, freq) of a circuit of RLC resonators on the board, and the features that chose them."""
        bars = torch.where(kind[:, None] % 2 == 0, u[:, 3:], 0.5)
        h = self.decoder(torch.cat([F.one_hot(kind, 4), 4 * u[:, :3] - 2, 4 * bars - 2], -1))
        (strength, place, damping), s = self.poles(h)[..., None].chunk(3, 1), -0.1j * ghz
        omega = (place / 4 + torch.linspace(-1, 1, POLES, device=u.device)[:, None]).exp()
        foster = ((strength - 2).exp() * s / (omega**2 + s * s + s * (damping - 3).exp())).sum(1)
        sheet = torch.where(kind[:, None] < 2, 4 * foster, 1 / foster)  # a slot is the dual of a patch
        n = complex(BOARD.eps_r, BOARD.eps_r * BOARD.tan_delta) ** 0.5
        line = torch.tanh(-2j * torch.pi * ghz / C_MM_GHZ * n * BOARD.thickness)
        return 2 / (1 + sheet + n * (1 + n * line) / (n + line)) - 1, h

    def predict(self, z: Tensor, ghz: Tensor) -> Tensor:
        """Reflection in dB (cell, freq) of the very cells that z stands for."""
        logits, u = self.generate(z)
        return decibels(self.decode(logits.argmax(-1), u, ghz)[0])

    def loss(self, ghz: Tensor, kind: Tensor, u: Tensor, r: Tensor, mask: Tensor) -> Tensor:
        # Every solved cell brings a random one, labelled by the decoder: the solved ones alone are learnt by heart.
        count, kind, u = len(r), kind.repeat(2), torch.cat([u, torch.rand_like(u)])
        direct, dreamt = self.decode(kind, u, ghz)[0].chunk(2)
        db = decibels(torch.cat([r, dreamt.detach()]))
        mean, log_var = self.encode(db)
        z = mean + (log_var / 2).exp() * torch.randn_like(mean)
        kl = (log_var.exp() + (mean - self.centres[kind]) ** 2 - log_var - 1).sum(1).mean() / 2
        logits, guess = self.generate(z)
        chained, h = self.decode(kind, guess, ghz)
        masks = sum(F.binary_cross_entropy_with_logits(x, mask) for x in (self.side(z[:count]), self.mask(h[:count])))
        curves = F.l1_loss(decibels(chained), db) + F.l1_loss(decibels(direct), db[:count]) + 30 * F.l1_loss(direct, r)
        return F.mse_loss(guess, u) + 0.1 * (F.cross_entropy(logits, kind) + masks + curves) + 2e-4 * kl


def data_set(args: Namespace) -> tuple[NDArray, NDArray, NDArray]:
    """Class (cell,), u (cell, 5) and r (cell, freq). The first four fifths train; the rest, drawn at random, test."""
    from scipy.stats import qmc

    kind, u = np.arange(args.cells) % 4, np.random.default_rng(0).random((args.cells, 5))
    u[: args.cells // 5 * 4] = qmc.Halton(5, seed=0).random(args.cells // 5).repeat(4, 0)
    u[kind % 2 == 1, 3:] = 0.5  # a loaded cross has no bars
    path = args.dir / f"data_{args.cells}.npz"
    r = list(store.load(path, "r")[0]["r"]) if path.exists() else []
    for n in trange(len(r), args.cells, desc="data set", leave=False, disable=None):
        r.append(solve(stack_for(kind[n], u[n]))[1])
        if len(r) % 100 == 0 or len(r) == args.cells:  # an interrupted run goes on from here
            store.save(path, store.provenance(), kind=kind[: len(r)], u=u[: len(r)], r=r)
    return kind, u, np.array(r)


def trained(args: Namespace, prior: str, seed: int) -> VAE:
    """The network from --dir, which is trained first if it is not there."""
    train.seeded(seed)
    model, path = VAE(prior).to(train.DEVICE), args.dir / f"{prior}_{args.cells}_{args.steps}_{seed}.pt"
    if not path.exists():
        kind, u, r = (x[: args.cells // 5 * 4] for x in data_set(args))
        masks = np.array([metal(stack.layers[0], PIXEL_MM).ravel() for stack in map(stack_for, kind, u)])
        arrays = FREQ_GHZ.astype("f"), kind, u.astype("f"), r.astype("F"), masks.astype("f")
        ghz, *columns = (torch.as_tensor(x, device=train.DEVICE) for x in arrays)
        inner, outer = ([p for p in model.parameters() if (p.shape == (WIDTH, WIDTH)) == x] for x in (True, False))
        optimisers = [train.Muon(inner, 0.004), train.adamw(outer, 0.004)]
        loss, checkpoint = lambda: model.loss(ghz, *train.batch(64, *columns)), train.Checkpoint(path, {})
        train.fit(model, loss, optimisers, args.steps, checkpoint=checkpoint)
        train.save(path, model, [], kind="VAE")
    return train.restore(model, store.load_model(path, "VAE")[0], path).cpu().requires_grad_(False)


def miss_db(db: Tensor, target: Tensor) -> Tensor:
    """How far curves db (..., freq) are from a target whose rows are GHz, dB and side. With side 0 this is the mean
    error. With +1 for a ceiling and -1 for a floor it is the worst excess, which is negative if all limits hold."""
    return ((db - target[1]) * target[2]).amax(-1) if target[2].any() else (db - target[1]).abs().mean(-1)


def design(model: VAE, target: Tensor) -> list[tuple[int, NDArray]]:
    """Class and u from five swarms, started at the four priors and at the encoder's z; the decoder's choice first."""
    torch.manual_seed(0)
    guess, _ = model.encode(torch.tensor(np.interp(FREQ_GHZ, *target[:2, target[0].argsort()])).float())
    spread = torch.linspace(0, 4, 480 if target[2].any() else 160)[:, None]  # bands often want rare, extreme shapes
    z = torch.vstack([model.centres.expand(4, LATENT), guess])[:, None] + spread * torch.randn(5, len(spread), LATENT)
    velocity, best, least = 0 * z, z, torch.full(z.shape[:2], torch.inf)
    for _ in range(50):
        miss = miss_db(model.predict(z.flatten(0, 1), target[0]), target).view_as(least)
        best, least = torch.where((miss < least)[..., None], z, best), least.fmin(miss)
        leaders, pulls = best[range(5), least.argmin(1)], 1.5 * torch.rand(2, *z.shape)
        velocity = 0.73 * velocity + pulls[0] * (best - z) + pulls[1] * (leaders[:, None] - z)
        z = z + velocity
    logits, u = model.generate(leaders[least.amin(1).argsort()])
    return list(zip(logits.argmax(1).tolist(), u.numpy(), strict=True))


def read_target(args: Namespace) -> Tensor:
    if bands := [(*band, args.pass_db, 1) for band in args.pass_ghz] + [(*b, args.stop_db, -1) for b in args.stop_ghz]:
        points = [(ghz, *limit) for a, b, *limit in bands for ghz in np.linspace(a, b, 2 + int(abs(b - a) / 0.025))]
        return torch.tensor(points).float().T
    header, rows = store.read_table(args.target, {"freq_ghz", "r_db"}.issubset, "the columns freq_ghz and r_db")
    if len(curve := store.columns(args.target, header, rows, ["freq_ghz", "r_db"])) > 25_000:
        raise store.BadInput(f"{args.target}: {len(curve):,} rows are over the limit of 25,000")
    if (outside := ((curve < (4.5, -200)) | (curve > (15.5, 0.1))).any(1)).any():
        ghz, db = curve[outside][0]
        raise store.BadInput(f"{args.target}: {db:g} dB at {ghz:g} GHz is outside -200..0 dB or 4.5..15.5 GHz")
    return F.pad(torch.tensor(curve), (0, 1)).float().T


def deliver(args: Namespace) -> None:
    def solved_miss(cell: tuple[int, NDArray], points: Tensor) -> float:
        return miss_db(decibels(solve(stack_for(*cell), points[0].numpy())[1]), points).item()

    target, model = read_target(args), trained(args, "classes", args.seed)
    some = target[:, :: 1 + target.shape[1] // 120]  # enough to choose by; the verdict takes every point
    kind, u = min(design(model, some), key=lambda cell: solved_miss(cell, some))
    stack, miss, sweep_ghz = stack_for(kind, u), solved_miss((kind, u), target), np.linspace(4.5, 15.5, 221)
    what, allowed = ("worst excess over the limits", 0) if target[2].any() else ("mean error", args.tolerance_db)
    verdict = f"target {'met' if miss <= allowed else 'NOT met'}: by the solver, the {what} is {miss:.2f} dB"
    name = ", ".join([CLASSES[kind], *(f"{key} = {mm:g}" for key, mm in dimensions(kind, u).items())]) + " mm"
    layers = (top := stack.as_dict()).pop("layer")
    tables = ["".join(f"{key} = {x!r}\n" for key, x in table.items()) for table in (top, *layers)]
    store.write_text(args.out / "stack.toml", f"# {name}\n# {verdict}\n" + "\n[[layer]]\n".join(tables))
    with plot.figure(args.out / "design.png", 10, 4.4) as drawing:
        shape = drawing.add_subplot(1, 3, 1, aspect=1, xlabel="mm; copper is orange")
        shape.pcolormesh(x := np.linspace(-7.5, 7.5, 600), x, metal(stack.layers[0], x), cmap="Oranges", vmax=1.8)
        response = drawing.add_subplot(1, 3, (2, 3), xlabel="GHz", ylabel="dB")
        response.plot(*target[:2], "k.", sweep_ghz, decibels(solve(stack, sweep_ghz)).T)
        response.legend(["target reflection", "transmission", "reflection"])
        drawing.suptitle(f"{name}\n{verdict}")
    print(f"{name}\n{verdict}\n{args.out}: stack.toml, design.png")
    raise SystemExit(0 if miss <= allowed else 3)


def report(args: Namespace) -> None:
    kind, _, r = data_set(args)
    (known, test), ghz = decibels(r).tensor_split([args.cells // 5 * 4]), torch.tensor(FREQ_GHZ).float()
    print(f"MAE in dB, {len(test)} cells: nearest training cell {torch.cdist(test, known, 1).amin(1).mean() / 56:.3f}")
    with plot.figure(args.out / "latent.png", 12, 6) as drawing:
        for prior, half in zip(("classes", "single"), np.array(drawing.subfigures(1, 2)), strict=True):
            for seed in range(args.seed, args.seed + 3):
                z = (model := trained(args, prior, seed)).encode(test)[0]
                cells = (design(model, torch.stack([ghz, x, 0 * x]))[0] for x in tqdm(test, leave=False, disable=None))
                solved = decibels(np.array([solve(stack_for(*cell))[1] for cell in cells]))
                errors = (F.l1_loss(db, test) for db in (model.predict(z, ghz), solved))
                print("prior {}, seed {}: reconstruction {:.3f}, solved design {:.3f}".format(prior, seed, *errors))
            for n, axes in enumerate(half.subplots(4, 4, sharex=True, subplot_kw={"yticks": []}).flat):
                axes.hist([z[kind[len(known) :] == c, n] for c in range(4)], 30, stacked=True, histtype="stepfilled")
            half.legend(axes.patches[::-1], CLASSES, title=f"z, prior: {prior}", loc="outside lower center", ncols=2)
    print(f"{args.out}: latent.png")


def main() -> None:
    parser = store.Parser(__doc__)
    parser.add_argument("--target", help="CSV of the reflection to follow, with the columns freq_ghz and r_db")
    parser.add_argument("--tolerance-db", type=store.within(0, 40), default=0.5, help="mean error that meets it (0.5)")
    band: Any = {"type": store.within(4.5, 15.5), "nargs": 2, "action": "append", "default": [], "metavar": "GHZ"}
    for name, db, side in ("pass", -10, "most"), ("stop", -1, "least"):
        parser.add_argument(f"--{name}-ghz", **band, help=f"the edges of a {name} band; may be repeated")
        parser.add_argument(f"--{name}-db", type=store.within(-60, 0), default=db, help=f"reflects at {side} ({db})")
    parser.add_argument("--report", action="store_true", help="score both priors on the test cells, instead")
    parser.add_argument("--dir", type=Path, default="runs/vae", help="for the data set and the networks (runs/vae)")
    parser.add_argument("--cells", type=store.within(10, 100_000, int), default=2000, help="in the data set (2000)")
    parser.add_argument("--steps", type=store.within(1, 10**7, int), default=4000, help="of training (4000)")
    parser.add_seed()
    parser.add_out("")
    args = parser.parse_args()
    if (args.target is not None) + bool(args.pass_ghz + args.stop_ghz) + args.report != 1:
        parser.error("give just one of --target, bands (--pass-ghz, --stop-ghz) and --report")
    with TemporaryDirectory() as os.environ["METAMAMBA_CACHE"]:  # these shapes never recur: spare the user's cache
        (report if args.report else deliver)(args)


if __name__ == "__main__":
    store.run(main)
