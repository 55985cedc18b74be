from endec.report.markup import format_markdown_table


def test_format_markdown_table_escapes_cells():
    table = format_markdown_table(["a|b", "n"], [["<i>\n", "1"]], text_column_count=1)
    assert table == "| a\\|b | n |\n| --- | ---: |\n| \\<i\\> | 1 |\n"
