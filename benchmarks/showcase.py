"""Trains three packaged configs, and films them side by side for the README. It needs the `games` and `video` extras.

python benchmarks/showcase.py    # the runs stay in build/showcase, so a second call only films
"""

import itertools
import tempfile
from pathlib import Path

from learning import command, make_datasets
from PIL import Image, ImageDraw, ImageOps, ImageSequence
from report import DOCS

# Each config's caption, and for how many pictures a step is shown.
SHOWN = {
    "connect-four/rainbow": ("Rainbow beats random play", 5),
    "predator-prey-hard/ppo": ("PPO's predators call one another", 2),
    "slalom/flow-bc": ("FlowBC clones several routes", 1),
}
RUNS = Path(__file__).parents[1] / "build" / "showcase"
SIDE = 240
CAPTION = 22
PICTURES = 160


def episodes_of(run):
    """The square frames of one episode after another, from seed 0 on."""
    for seed in itertools.count():
        with tempfile.TemporaryDirectory() as folder:
            command("play", str(run), f"--seed={seed}", f"--video={folder}/episode.gif")
            with Image.open(f"{folder}/episode.gif") as video:
                frames = [frame.convert("RGB") for frame in ImageSequence.Iterator(video)]
        yield from (ImageOps.pad(frame, (SIDE, SIDE), color="white") for frame in frames)


def film(config, repeats):
    run = RUNS / config
    if not run.exists():
        command("fit", f"--config={config}", f"--run_dir={run}")
    slowed = (frame for frame in episodes_of(run) for _ in range(repeats))
    return list(itertools.islice(slowed, PICTURES))


def side_by_side(frames):
    picture = Image.new("RGB", (SIDE * len(frames), SIDE + CAPTION), "white")
    for number, (frame, (caption, _)) in enumerate(zip(frames, SHOWN.values(), strict=True)):
        picture.paste(frame, (number * SIDE, 0))
        ImageDraw.Draw(picture).text(((number + 0.5) * SIDE, SIDE + 4), caption, "black", anchor="ma", font_size=13)
    return picture


def main():
    make_datasets(SHOWN)
    films = [film(config, repeats) for config, (_, repeats) in SHOWN.items()]
    pictures = [side_by_side(frames) for frames in zip(*films, strict=True)]
    # With one palette for all, the file holds only what changes.
    palette = pictures[PICTURES // 4].quantize(64)
    first, *rest = (picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures)
    first.save(DOCS / "images" / "showcase.gif", save_all=True, append_images=rest, duration=80, loop=0)


if __name__ == "__main__":
    main()
