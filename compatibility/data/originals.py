"""What the converters take. It is tiny, because the suite keeps the records that are made from it."""

import json

from PIL import Image

from compatibility.data.writing import picture, written_once

_WORDS = {"one": "eins", "two": "zwei", "red": "rot", "green": "grün", "dog": "Hund", "house": "Haus"}


@written_once
def image_folders(folder):
    for n, name in enumerate(["cat/a.jpg", "cat/b.png", "dog/c.jpg", "dog/d.bmp"]):
        (folder / name).parent.mkdir(exist_ok=True)
        picture(n, 16, 20 + n).save(folder / name)


@written_once
def annotated(folder):
    """Three images of 32 by 16 with one box each, annotated both in COCO's way and in VOC's."""
    (folder / "images").mkdir()
    (folder / "voc").mkdir()
    coco = {
        "images": [],
        "annotations": [],
        "categories": [{"id": 1, "name": "cat"}, {"id": 5, "name": "dog"}],
    }
    for n in range(3):
        category, left, right = coco["categories"][n % 2], 4 * n, 4 * n + 16
        picture(n, 16, 32).save(folder / f"images/{n}.jpg")
        coco["images"].append({"id": 10 + n, "file_name": f"{n}.jpg", "height": 16, "width": 32})
        coco["annotations"].append(
            {
                "id": n,
                "image_id": 10 + n,
                "category_id": category["id"],
                "bbox": [left, 2, 16, 8],
                "segmentation": [[left, 2, right, 2, right, 10, left, 10]],
            }
        )
        (folder / f"voc/{n}.xml").write_text(
            f"<annotation><filename>{n}.jpg</filename><size><width>32</width><height>16</height></size>"
            f"<object><name>{category['name']}</name><bndbox><xmin>{left}</xmin><ymin>2</ymin>"
            f"<xmax>{right}</xmax><ymax>10</ymax></bndbox></object></annotation>"
        )
    (folder / "coco.json").write_text(json.dumps(coco))


@written_once
def tables(folder):
    (folder / "flats.csv").write_text(
        "city,size,rooms,note,sold\nOslo,50,2,a,yes\nRome,70,3,b,no\nOslo,,1,c,yes\nBern,60,4,d,no\n"
    )
    (folder / "more_flats.csv").write_text("city,size,rooms,note,sold\nRome,65,2,e,yes\nLima,,5,f,no\n")
    for name, numbers in (("clicks.txt", range(4)), ("more_clicks.txt", range(4, 6))):
        rows = (
            [
                n % 2,
                *(n * field for field in range(13)),
                *(f"{n % (2 + field % 3):08x}" for field in range(26)),
            ]
            for n in numbers
        )
        (folder / name).write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))


@written_once
def sentences(folder):
    for name, words in (("en.txt", list(_WORDS)), ("de.txt", list(_WORDS.values()))):
        lines = (
            " ".join(words[(n + 2 * place + place // 2) % 6] for place in range(1 + n % 4)) for n in range(8)
        )
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")


@written_once
def yolo(folder):
    """Two images of 32 by 16 with one box each, whose classes count from 0."""
    (folder / "images").mkdir()
    (folder / "labels").mkdir()
    (folder / "data.yaml").write_text("train: images\nnames: [cat, dog]\n")
    for n in range(2):
        picture(n, 16, 32).save(folder / f"images/{n}.jpg")
        (folder / f"labels/{n}.txt").write_text(f"{n} 0.5 0.5 0.5 0.5\n")


@written_once
def streets(folder):
    """Two images of 16 by 16, whose masks have a road in the lowest 4 and 8 rows."""
    (folder / "images").mkdir()
    (folder / "masks").mkdir()
    for n in range(2):
        picture(n, 16, 16).save(folder / f"images/{n}.jpg")
        mask = Image.new("RGB", (16, 16))
        mask.paste("#804080", (0, 12 - 4 * n, 16, 16))
        mask.save(folder / f"masks/{n}.png")


@written_once
def json_lines(folder):
    """Flats with lists, reviews with BERT's kind of vocabulary, and token ids."""
    files = {
        "flats.jsonl": [
            {"city": "Oslo", "size": 50, "rooms": [12, 20], "sold": "yes"},
            {"city": "Rome", "size": 70, "rooms": [31], "sold": "no"},
        ],
        "more_flats.jsonl": [{"city": "Rome", "size": 80, "rooms": [9, 9, 9], "sold": "yes"}],
        "reviews.jsonl": [{"text": "a good one", "label": "pos"}, {"text": "a dull film", "label": "neg"}],
        "ids.jsonl": [{"ids": [7, 0]}, {"ids": [4, 5, 6]}],
    }
    for name, rows in files.items():
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\na\ngood\none\ndull\n")
