"""A spatial wildfire domain. Its dynamics are illustrative, and are not a calibrated fire model.

Fuel accumulates with the years since a cell burned. In mild weather, a fire clears the fuel and the trees
survive. With deep fuel and dangerous weather, it kills them. Suppression limits a fire's spread, and so lets
fuel accumulate.
"""

from functools import cached_property
from types import MappingProxyType

import cv2
import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.outcomes.domain import CONSTANT, Columns, Domain, Parameter, PictureKey

GRID_SIZE = 32
STAND_COUNT = 48
CELL_HECTARES = 4
CELL_TRAIL_MILES = 0.15
SEASON_DAYS = 180
# Ages are in years.
FORESTED_AGE = 15
MERCHANTABLE_AGE = 40
OLD_GROWTH_AGE = 90
DEEP_FUEL_AGE = 40
MAX_AGE = 200
BOARD_FEET_PER_YEAR = 12
CONTAINED_RADIUS_FRACTION = 0.3
# That a suppressed fire is not contained, at the maximum fire danger.
ESCAPE_PROBABILITY = 0.25

COLOUR_SCALE_MAX_YEARS = 90
BURN_COLOURS = ("#7c1d12", "#e8742a", "#f4e6b4", "#6bb5b0", "#14566b")
CELL_PIXELS = 8


class Wildfire(Domain):
    """A forest of 32×32 cells with one ignition per year, which the policy suppresses or lets burn."""

    name = "wildfire"
    actions = ("LET BURN", "SUPPRESS")
    rewards = (
        Parameter("board feet harvested", 10, "$ per board foot harvested"),
        Parameter("fires suppressed", -1500, "$ per fire suppressed"),
        Parameter("hectares suppressed", -500, "$ per hectare of such a fire"),
        Parameter("old growth hectares", 100, "$ per hectare of old growth"),
        Parameter("forested trail miles", 10, "$ per mile of forested trail"),
    )
    parameters = (
        Parameter("wind", 0.8, "per km/h of wind", 0.8),
        Parameter("humidity", -0.12, "per % of humidity", 0.3),
        Parameter("day", -0.15, "per day of the fire season", 0.12),
        Parameter(CONSTANT, 9, "constant", 15),
    )
    policies = MappingProxyType(
        {"by-weather": (0.8, -0.12, -0.15, 9), "let-burn": (0, 0, 0, -1), "suppress-all": (0, 0, 0, 1)}
    )
    horizon = 60
    start_draws = 2 + 2 * STAND_COUNT
    draws = 7
    lasting = ("year", "years since burn", "deep fuel", "old growth", "merchantable forest", "young forest")
    passing = ("wind", "humidity", "day")
    time_unit = "year"
    units = MappingProxyType(dict.fromkeys(lasting[2:], "ha") | {"wind": "km/h", "humidity": "%"})
    picture_key = PictureKey("Years since burn", "0", f"{COLOUR_SCALE_MAX_YEARS}+", BURN_COLOURS)
    search_rollouts = 32

    def start(self, luck: Array) -> Columns:
        levels, fuel, age = np.split(luck, [2, 2 + STAND_COUNT], axis=1)
        fuel, age = fuel * (30 + 60 * levels[:, :1]), age * (100 + 80 * levels[:, 1:])
        return {
            "fuel": np.ascontiguousarray(fuel.astype(np.uint8)[:, self._stand_indices]),
            "age": np.ascontiguousarray(age.astype(np.uint8)[:, self._stand_indices]),
            "year": np.zeros(len(luck), np.intp),
        }

    def observe(self, state: Columns, luck: Array) -> Columns:
        wind, humidity, day = _sample_weather(luck)
        mature_area = _compute_hectares(state["age"] >= MERCHANTABLE_AGE)
        old_growth_area = _compute_hectares(state["age"] >= OLD_GROWTH_AGE)
        total_fuel = state["fuel"].reshape(len(luck), -1).sum(axis=1, dtype=np.uint32)
        return {
            "wind": wind,
            "humidity": humidity,
            "day": day,
            "year": state["year"],
            "years since burn": total_fuel / GRID_SIZE**2,
            "deep fuel": _compute_hectares(state["fuel"] >= DEEP_FUEL_AGE),
            "old growth": old_growth_area,
            "merchantable forest": mature_area - old_growth_area,
            "young forest": GRID_SIZE**2 * CELL_HECTARES - mature_area,
        }

    def step(self, state: Columns, luck: Array, actions: Array) -> tuple[Columns, Columns]:
        wind, humidity, day = _sample_weather(luck)
        danger = (0.6 * wind / 40 + 0.6 * (1 - humidity / 100)).clip(0, 1)
        is_suppressed = actions == 1
        is_contained = is_suppressed & (luck[:, 3] >= ESCAPE_PROBABILITY * danger)
        # A fire burns until the season ends, so an early ignition spreads furthest.
        radius = 2 + 14 * (0.3 + danger) * (1 - day / SEASON_DAYS)
        radius = np.where(is_contained, CONTAINED_RADIUS_FRACTION * radius, radius)
        is_flammable = state["fuel"] + self._dryness >= _broadcast_to_grid(34 - 26 * danger)
        is_burned = _spread_fire(is_flammable, luck[:, 4:], np.ceil(radius), wind > 20)
        age = state["age"] * ~(is_burned & (state["fuel"] >= _broadcast_to_grid(105 - 105 * danger)))
        is_scheduled = self._harvest_schedule[state["year"] % len(self._harvest_schedule)]
        is_harvested = is_scheduled & (age >= MERCHANTABLE_AGE) & (age < OLD_GROWTH_AGE)
        harvested_years = (age * is_harvested).reshape(len(luck), -1).sum(axis=1, dtype=np.uint32)
        age *= ~is_harvested
        next_state = {
            "fuel": _increment_age(state["fuel"]) * ~is_burned,
            "age": _increment_age(age),
            "year": state["year"] + 1,
        }
        burned_area = _compute_hectares(is_burned)
        return next_state, {
            "board feet harvested": BOARD_FEET_PER_YEAR * harvested_years,
            "fires suppressed": is_suppressed,
            "hectares suppressed": burned_area * is_suppressed,
            "old growth hectares": _compute_hectares(age >= OLD_GROWTH_AGE),
            "forested trail miles": CELL_TRAIL_MILES
            * (age[:, *self._trail_cells] >= FORESTED_AGE).sum(axis=1),
            "hectares burned": burned_area,
        }

    def picture(self, state: Columns) -> Array:
        stops = np.linspace(0, COLOUR_SCALE_MAX_YEARS, len(BURN_COLOURS))
        channels = zip(*(bytes.fromhex(colour[1:]) for colour in BURN_COLOURS), strict=True)
        colours = np.stack([np.interp(state["fuel"], stops, channel) for channel in channels], -1)
        image = cv2.resize(
            colours.astype(np.uint8), None, fx=CELL_PIXELS, fy=CELL_PIXELS, interpolation=cv2.INTER_NEAREST
        )
        trail = (np.column_stack(self._trail_cells[::-1]) + 0.5) * CELL_PIXELS
        return cv2.polylines(image, [trail.astype(np.int32)], False, (40, 40, 40), 1)

    @cached_property
    def _stand_indices(self) -> Array:
        """The stand of each cell: a Voronoi partition around random points."""
        points = np.random.default_rng(0).uniform(0, GRID_SIZE, (STAND_COUNT, 2, 1, 1))
        return np.asarray(np.square(np.indices((GRID_SIZE, GRID_SIZE)) - points).sum(axis=1).argmin(axis=0))

    @cached_property
    def _harvest_schedule(self) -> Array:
        """A mask of the cells that may be harvested, for each year of the rotation."""
        rotation_years = STAND_COUNT // 2
        return np.asarray(self._stand_indices % rotation_years == np.arange(rotation_years)[:, None, None])

    @cached_property
    def _dryness(self) -> Array:
        """The dryness of each cell, in additional years of fuel."""
        return np.random.default_rng(1).integers(16, size=(GRID_SIZE, GRID_SIZE), dtype=np.uint8)

    @cached_property
    def _trail_cells(self) -> tuple[Array, Array]:
        """The rows and columns of the cells on the trail."""
        columns = np.arange(GRID_SIZE)
        return (GRID_SIZE / 2 + GRID_SIZE / 4 * np.sin(columns / 4)).astype(np.intp), columns


def _sample_weather(noise: Array) -> tuple[Array, Array, Array]:
    """Transform the first three columns of `noise` into wind (km/h), humidity (%) and day of the season."""
    return 17 * np.sqrt(-np.log1p(-noise[:, 0])), 10 + 70 * noise[:, 1], np.ceil(SEASON_DAYS * noise[:, 2])


def _broadcast_to_grid(years: Array) -> Array:
    return years.astype(np.uint8)[:, None, None]


def _increment_age(years: Array) -> Array:
    return np.asarray(years + (years < MAX_AGE))


def _pack_rows(mask: Array) -> Array:
    """Pack each grid row of `mask` into one uint32, so that a fire front moves by a bit shift."""
    return np.packbits(mask.reshape(-1), bitorder="little").view("<u4").reshape(-1, GRID_SIZE)


def _compute_hectares(mask: Array) -> Array:
    return np.asarray(CELL_HECTARES * np.bitwise_count(_pack_rows(mask)).sum(axis=1, dtype=np.intp))


def _spread_fire(is_flammable: Array, noise: Array, iteration_counts: Array, is_windy: Array) -> Array:
    """Return the mask of burned cells, of the same shape as `is_flammable`.

    `noise` determines the ignition cell and the wind direction. In each of a rollout's `iteration_counts`
    iterations, the fire spreads to flammable neighbours, and one more cell downwind if `is_windy`.
    """
    row, column, wind_direction = (noise * [GRID_SIZE, GRID_SIZE, 4]).astype(np.intp).T
    fuel = np.ascontiguousarray(_pack_rows(is_flammable).T)
    fire = np.zeros_like(fuel)
    fire[row, np.arange(len(noise))] = 1 << column
    wind_masks = [(is_windy & (wind_direction == direction)) * np.uint32(2**32 - 1) for direction in range(4)]
    for iteration in range(int(iteration_counts.max())):
        active_fuel = fuel * (iteration < iteration_counts)
        for masks in (None, wind_masks):
            east, west, south, north = (fire,) * 4 if masks is None else (fire & mask for mask in masks)
            front = east << 1 | west >> 1
            front[1:] |= south[:-1]
            front[:-1] |= north[1:]
            fire |= front & active_fuel
    packed_fire = np.ascontiguousarray(fire.T).view(np.uint8)
    return np.unpackbits(packed_fire, bitorder="little").view(np.bool_).reshape(is_flammable.shape)
