"""A view of a preprocessed model in terms of its encoded columns, which the loadings and the stored sample refer to."""

from dataclasses import replace

from pcaserve.errors import Invalid
from pcaserve.model import Model


def build_encoded_view(model: Model) -> Model:
    """Return `model` without preprocessing. Its features are `name`, `name=category` and `log(name)`."""
    if not (preprocessor := model.preprocessor):
        return model
    names = list(model.encoded_features)
    for column in preprocessor.columns:
        if column.log:
            names[column.offset] = f"log({column.name})"
    metadata = model.metadata.model_copy(update={"features": names, "preprocessing": None})
    return replace(model, metadata=metadata, unnamed_column_count=None, feature_statistics=None)


def reject_normalized_model(model: Model, operation: str) -> None:
    """Raise `Invalid` if `model` normalizes rows or scores, which makes its scores nonlinear in the features."""
    if normalization := model.metadata.preprocessing and model.metadata.preprocessing.normalize:
        message = f"{operation} requires scores that are linear in the features, but normalize={normalization}."
        raise Invalid("not_linear", message)
