"""Markdown and LaTeX tables."""

from shared_networks.reports.tables import TextTable, render_latex, render_markdown

TABLE = TextTable("Dice (%)", ["Method", "Mean"], [["a|b <i>\n$x_1$", "90.00 ± 1.00"]])


def test_markdown_escapes_markup():
    assert render_markdown("A *title*", ["A note."], [TABLE]).splitlines() == [
        r"# A \*title\*",
        "",
        "A note.",
        "",
        "**Dice (%)**",
        "",
        "| Method | Mean |",
        "|---|---:|",
        r"| a\|b \<i\> \$x\_1\$ | 90.00 ± 1.00 |",
    ]


def test_latex_escapes_markup():
    assert render_latex("Two\nlines", [], [TABLE]).splitlines() == [
        "% Two lines",
        "",
        r"\begin{table}",
        r"\centering",
        r"\caption{Dice (\%)}",
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"Method & Mean \\",
        r"\midrule",
        r"a\textbar{}b \textless{}i\textgreater{} \$x\_1\$ & 90.00 $\pm$ 1.00 \\",
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
