"""Response schemas of the analysis calls, for the OpenAPI document. The responses are serialized from arrays."""

from pcaserve.schemas import Record

Vector = list[float]
Matrix = list[list[float]]


class OfVersion(Record):
    model: str
    version: int


class SuggestedComponents(Record):
    """The number of components that each selection rule would keep."""

    elbow: int
    kaiser: int
    """Components with more variance than the average feature."""
    variance_80: int
    variance_90: int
    variance_95: int


class TopFeature(Record):
    name: str
    loading: float
    """The signed loading."""
    contribution: float
    """In percent."""


class Analysis(OfVersion):
    """Matrices are `features` × `components`, except `correlation` and `rotation_matrix`."""

    features: list[str]
    components: list[str]
    """`PC1`, …, or `RC1`, … when rotated."""
    eigenvalues: Vector
    """All eigenvalues, including those of discarded components."""
    suggested_components: SuggestedComponents
    explained_variance: Vector
    """The variance of each of `components`."""
    explained_variance_ratio: Vector
    eigenvectors: Matrix
    """Unit length and never rotated: R's `prcomp` calls these `rotation`, and scikit-learn `components_`."""
    loadings: Matrix
    """Eigenvector × √eigenvalue. For a scaled model, the correlation of the feature with the score."""
    contributions: Matrix
    """The feature's contribution to the component, in percent."""
    cos2: Matrix
    """The fraction of the feature's variance that the component explains."""
    top_features: list[list[TopFeature]]
    """For each component, the features with the largest absolute loadings."""
    communality: Vector
    """The fraction of each feature's variance that `components` explain together."""
    plane: list[str]
    """The components `x` and `y`."""
    plane_communality: Vector
    """The same fraction for `plane` alone."""
    poorly_shown: list[str]
    """Features with `plane_communality` under 0.4. Their position in a plot of that plane is unreliable."""
    collinear_groups: list[list[str]] | None
    """Features that nearly determine one another. Null above 2,048 features."""
    vif: list[float | None] | None
    """Variance inflation factors; null for a constant feature. Null with too few rows, or above 2,048 features."""
    correlation: Matrix | None
    """Features × features. Null above 512 features."""
    rotation_matrix: Matrix | None
    """With `rotation`: the unrotated loadings times this are `loadings`."""


class Comparison(OfVersion):
    other: OfVersion
    principal_angles: Vector
    """The angles between the two component subspaces, in degrees. Near 0, the subspaces are equal."""
    similarity: Vector
    """The cosine between the components of the same number. Near −1, the sign has flipped."""
    closest_component: list[str]
    """For each component, the most similar component of the other version."""
    closest_similarity: Vector
    features: list[str]
    """The features common to both versions."""
    only_here: list[str]
    only_in_other: list[str]
    mean_shift: list[float | None]
    """The other's mean minus this one's, in this one's standard deviations; null for a feature constant here."""
    scale_ratio: list[float | None]
    """The other's standard deviation divided by this one's."""
    matrix: Matrix
    """This version's scores @ `matrix` + `offset` ≈ the other's scores."""
    offset: Vector
    residual: float
    """The fraction of the other's score variance that the mapping leaves unexplained, on this version's rows."""
    component_residuals: Vector
    """The same fraction for each of the other's components."""


class FeatureWeights(OfVersion):
    features: list[str]
    weights: Vector
    """Raw rows @ `weights` + `intercept` equals the prediction of the model on the scores."""
    intercept: float
    standardised_weights: Vector
    """Per standard deviation of each feature, so that they can be ranked."""
