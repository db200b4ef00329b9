"""Trains three packaged configs, and films them side by side for the README. It needs the `mpe` and `video` extras.

python benchmarks/showcase.py
"""

import tempfile
from pathlib import Path

from learning import command
from PIL import Image, ImageDraw, ImageOps, ImageSequence
from report import DOCS

SHOWN = {
    "cartpole/ppo-native": "PPO balances a pole",
    "pendulum/cqn": "CQN swings a pendulum up",
    "speaker-listener/mappo": "MAPPO: one tells, one goes",
}
SIDE, CAPTION, FRAMES = 220, 22, 50


def film(config, folder):
    """`FRAMES` square frames. A long episode is thinned out, and a short one is followed by others."""
    command("fit", f"--config={config}", f"--run_dir={folder}")
    frames = []
    while len(frames) < FRAMES:
        command("play", str(folder), f"--seed={len(frames)}", f"--video={folder}/{len(frames)}.gif")
        with Image.open(folder / f"{len(frames)}.gif") as video:
            frames += [ImageOps.fit(frame.convert("RGB"), (SIDE, SIDE)) for frame in ImageSequence.Iterator(video)]
    return frames[:: min(len(frames) // FRAMES, 2)][:FRAMES]


def main():
    with tempfile.TemporaryDirectory() as folder:
        films = [film(config, Path(folder, str(number))) for number, config in enumerate(SHOWN)]
    pictures = []
    for frames in zip(*films, strict=True):
        pictures.append(picture := Image.new("RGB", (SIDE * len(frames), SIDE + CAPTION), "white"))
        for number, (frame, caption) in enumerate(zip(frames, SHOWN.values(), strict=True)):
            picture.paste(frame, (number * SIDE, 0))
            ImageDraw.Draw(picture).text(((number + 0.5) * SIDE, SIDE + 4), caption, "black", anchor="ma", font_size=13)
    first, *rest = (picture.quantize(32) for picture in pictures)
    first.save(DOCS / "images" / "showcase.gif", save_all=True, append_images=rest, duration=80, loop=0)


if __name__ == "__main__":
    main()
