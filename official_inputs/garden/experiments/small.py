"""What the experiments that fit on a CPU share."""

from official.core import config_definitions
from official.modeling import optimization
from official.vision.configs import backbones, common
from official.vision.configs import image_classification as configs


def small_resnet(
    input_size: list[int], num_classes: int, depth_multiplier: float
) -> configs.ImageClassificationModel:
    return configs.ImageClassificationModel(
        num_classes=num_classes,
        input_size=input_size,
        backbone=backbones.Backbone(
            type="resnet", resnet=backbones.ResNet(model_id=10, depth_multiplier=depth_multiplier)
        ),
        # With the default of 0.99, the moving statistics lag far behind a short run.
        norm_activation=common.NormActivation(norm_momentum=0.8, use_sync_bn=False),
    )


def adam_trainer(
    steps: int, learning_rate: float, *, steps_per_loop: int
) -> config_definitions.TrainerConfig:
    """Adam with a cosine decay over `steps`, a checkpoint after each loop, and validation at the end."""
    return config_definitions.TrainerConfig(
        train_steps=steps,
        steps_per_loop=steps_per_loop,
        summary_interval=steps_per_loop,
        checkpoint_interval=steps_per_loop,
        validation_interval=0,
        max_to_keep=2,
        preemption_on_demand_checkpoint=False,  # It asks Google's metadata server.
        optimizer_config=optimization.OptimizationConfig(
            {
                "optimizer": {"type": "adam"},
                "learning_rate": {
                    "type": "cosine",
                    "cosine": {"initial_learning_rate": learning_rate, "decay_steps": steps},
                },
            }
        ),
    )
