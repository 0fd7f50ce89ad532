"""``python -m bgam``: when do two groups of tumours differ in their oxygen saturation?"""

import argparse

import bgam
from bgam.plots.style import panels

FIGURE = "tumour_oxygen.png"


def main() -> None:
    """Fit the simulated tumour oxygen data by NUTS, report the result and save a figure."""
    argparse.ArgumentParser(prog="python -m bgam", description=main.__doc__).parse_args()
    data = bgam.datasets.load("tumour_oxygen")
    fit = bgam.Model("StO2 ~ Group + s(Day, by=Group, k=5)", data).fit(seed=1)
    print(fit.summary())

    curves = fit.curve("Day", by="Group")
    gap = curves.difference("Group")
    print("\nWhen the groups differ, by the 95% simultaneous band (the data are simulated)")
    for start, end, sign in gap.regions()[["start", "end", "sign"]].to_numpy():
        higher = "Treatment" if sign > 0 else "Control"
        print(f"  {higher} is higher from day {start:.1f} to day {end:.1f}.")

    figure, (left, right) = panels(2, size=(5.0, 3.8))
    curves.plot(left, data=True)
    gap.plot(right, regions=True)
    if legend := right.get_legend():
        legend.set_loc("lower right")
    figure.savefig(FIGURE, dpi=200)
    print(f"\nSaved {FIGURE}")


if __name__ == "__main__":
    main()
