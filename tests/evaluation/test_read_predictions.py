import pytest

from endec.evaluation.external_predictions import read_predictions


@pytest.mark.parametrize(
    "text",
    [
        "path,prediction,truth\n1.png,b,a\n",
        "filename;Predicted Class;label\n1.png;b;a\n",
        "id,label,y_true\n1.png,b,a\n",
        "image,label,prob_a,prob_b\n1.png,a,0.2,0.8\n",
        "image;actual;a;b;loss\n1.png;a;20%;0,8;3\n2.png;b;0,1;0,9;1\n",
        "path,label,p_a,p_b,status,truth\n0.png,,,,error,\n1.png,b,0.2,0.8,ok,a\n",
    ],
)
def test_read_predictions_accepts_external_formats(tmp_path, text):
    path = tmp_path / "predictions.csv"
    path.write_text(text)
    assert read_predictions(str(path)).loc[0, ["path", "label", "truth"]].tolist() == ["1.png", "b", "a"]
