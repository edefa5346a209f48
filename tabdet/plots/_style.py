"""The look that all pictures share."""

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#8a8a8a"  # told apart by colour-blind eyes too
COLOURS = BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9"


def shortened(text: str, length: int = 32) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
