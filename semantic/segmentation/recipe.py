"""What a `[coder]` table means where the data has masks. Nothing heavy is imported here."""

from semlink.phy.errors import InputError
from semlink.semantic.architecture import CoderShape
from semlink.semantic.training.recipe import CoderRecipe, View

_SHAPE = CoderShape(symbols=16, hidden=128, head=64)
_DEFAULTS = {"batch_size": 8, "k": (128, 4096), "copies": 1, "view": View(flip=1.0)}


def for_segmentation(recipe: CoderRecipe) -> CoderRecipe:
    """With segmentation's defaults for the keys that were not given."""
    given = recipe.model_fields_set
    if unused := given & {"view", "neighbours", "decisive"}:
        raise InputError(f"coder.{min(unused)} has no effect in segmentation")
    if "copies" in given and recipe.copies > 1:
        raise InputError("in segmentation, coder.copies is 0, or 1 for each image's mirror image")
    shape = _SHAPE.model_copy(update=recipe.shape.model_dump(exclude_unset=True))
    defaults = {key: value for key, value in _DEFAULTS.items() if key not in given}
    return recipe.model_copy(update=defaults | {"shape": shape})
