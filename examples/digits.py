"""Classifies scikit-learn's handwritten digits with the network in digits.toml."""

from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from nonlin import net


def main(seed=0):
    x, y = load_digits(return_X_y=True)
    x_train, x_test, y_train, y_test = train_test_split(x / 16, y, stratify=y, random_state=seed)
    model = net.Network(Path(__file__).with_suffix(".toml"), seed=seed)
    model.fit({"pixels": x_train, "label": y_train}, 60, 32, net.Adam(2e-3), progress=True)
    test = {"pixels": x_test, "label": y_test}
    accuracy = 1 - model.evaluate(test)["error"]
    print(f"{model.report(test)}\n\nheld-out accuracy: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
