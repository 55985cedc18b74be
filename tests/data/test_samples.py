from endec.data.samples import SampleSet, build_sample_table


def make_sample_set(label, *messages):
    return SampleSet(build_sample_table([{"path": f"{label}.png", "label": label}]), messages)


def test_sample_set_keeps_only_unique_nonempty_messages():
    sample_set = make_sample_set("normal", "first", "").with_messages("second", "first")
    assert sample_set.messages == ("first", "second")


def test_sample_set_concatenate_unifies_class_spellings():
    sample_set = SampleSet.concatenate([make_sample_set("Stroke"), make_sample_set("stroke")])
    assert sample_set.table.label.to_dict() == {0: "Stroke", 1: "Stroke"}


def test_sample_set_concatenate_keeps_messages():
    sample_set = SampleSet.concatenate([make_sample_set("normal", "first"), make_sample_set("glioma", "second")])
    assert sample_set.messages == ("first", "second")
