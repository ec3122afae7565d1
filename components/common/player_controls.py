"""The playback buttons and speed menu, for every page that has a player."""

from rlvisitor.components.common.controls import Node, build_button, build_icon, build_icon_button, build_menu

SPEEDS = {str(speed): f"{speed} steps/s" for speed in (2, 5, 15, 30, 60, 120, 300)}


def build_play_button(**data: object) -> Node:
    icons: list[Node] = [build_icon("play"), build_icon("pause")]
    return build_button(icons, "Play or pause (Space)", "primary square", aria_label="Play or pause", **data)


def build_player_controls() -> list[Node]:
    return [
        build_icon_button("first", "To the episode's start (Home)", data_player="first"),
        build_icon_button("left", "Step back (←)", data_player="back"),
        build_play_button(data_player="play"),
        build_icon_button("right", "Step forward (→)", data_player="forward"),
        build_icon_button("last", "To the episode's end (End)", data_player="last"),
        build_menu("Speed", "speed", SPEEDS, "30"),
    ]
