"""A randomised trial of adjuvant chemotherapy for colon cancer."""

from importlib.resources import files

import pandas as pd


def load_colon() -> pd.DataFrame:
    """Load a trial of 929 patients randomized to observation, levamisole, or levamisole with fluorouracil.

    Returns
    -------
    pandas.DataFrame
        One row for each patient. `rx` is the arm, `time` the days to `death` (1) or censoring (0), and
        `recurrence_time` the days to `recurrence`.

    Notes
    -----
    The data are `colon` from the R package survival (Terry Therneau; LGPL 2 or later), with its two records
    for each patient merged into one row. Its help page credits Laurie et al. (1989), Journal of Clinical
    Oncology 7:1447, and Moertel et al. (1990), New England Journal of Medicine.
    """
    with files("cleverly.datasets").joinpath("colon.csv").open() as file:
        return pd.read_csv(file)
