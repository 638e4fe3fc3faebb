import numpy as np

from duti.data.table import load_table
from duti.report.excerpts import DisplayLimits, build_display_cells


def test_a_long_system_prompt_does_not_fill_a_truncated_chat():
    prompt = {"role": "system", "content": "You answer for a shop.\n" + "Be polite and brief. " * 30}
    chats = [[prompt, {"role": "user", "content": f"where is my order {index}"}] for index in range(40)]
    table = load_table({"messages": chats, "label": ["a", "b"] * 20}, "label")

    def get_text(max_length):
        limits = DisplayLimits(1, 1, 40, max_length, 0)
        return build_display_cells(table, np.array([7]), {"messages": "text"}, limits, [None])[0][0].text

    assert get_text(100) == "…user: where is my order 7"
    assert get_text(1000).startswith("system: You answer")
