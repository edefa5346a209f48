"""Write flats.csv, the tutorial's table of made-up flats to let, into the current folder.

It is saved as a spreadsheet in continental Europe would save it.
"""

import csv
import random
from datetime import date, timedelta

# Python promises the same numbers in every release only for `random()`, so all draws use it.
draw = random.Random(0).random


def pick(options):
    return options[int(draw() * len(options))]


def noise():
    """Close to a standard normal."""
    return 2 * (draw() + draw() + draw()) - 3


# Each postcode's rent for a square metre, and each phrase's effect on the rent.
POSTCODES = {f"0{1000 + 37 * n}": 9 + 7 * draw() for n in range(40)}
ROOMS = {"Bright flat": 1.03, "Quiet flat": 1.0, "Basement flat": 0.85, "Penthouse": 1.25}
STATES = {"newly renovated": 1.12, "in good order": 1.0, "in need of repair": 0.85}
EXTRAS = {"a large balcony": 1.06, "a fitted kitchen": 1.03, "a shared garden": 1.0}
PLACES = ["the station", "shops and schools", "the river", "the old town", "a park"]


def location():
    return f"{pick(range(2, 30))} minutes from {pick(PLACES)}."


def flat(number):
    postcode, kind, state, extra = (pick(list(each)) for each in (POSTCODES, ROOMS, STATES, EXTRAS))
    listed = date(2023, 1, 1) + timedelta(int(draw() * 730))
    area, floor, has_lift = 25 + 110 * draw() * draw(), pick(range(7)), draw() < 0.5
    rent = (15 + area) * POSTCODES[postcode] * ROOMS[kind] * STATES[state] * EXTRAS[extra]
    rent *= 1 + floor * (0.01 if has_lift else -0.02)
    rent *= 1.08 if listed.month in (8, 9, 10) else 1  # The students arrive.
    return {
        "listing": f"L-{number:04}",
        "listed": listed.strftime("%d.%m.%Y"),
        "postcode": postcode,
        "area": f"{area:.1f}".replace(".", ","),
        "floor": floor if draw() < 0.9 else "N/A",
        "lift": ("yes" if has_lift else "no") if draw() < 0.95 else "",
        "advert": f"{kind}, {state}, with {extra}. {location()}",
        "rent": round(rent * (1 + 0.06 * noise())),
    }


flats = [flat(number) for number in range(1, 2501)]
with open("flats.csv", "w", newline="", encoding="utf-8") as file:
    file.write("Flats to let\r\n")
    writer = csv.DictWriter(file, list(flats[0]), delimiter=";")
    writer.writeheader()
    writer.writerows(flats)
print("Wrote flats.csv")
