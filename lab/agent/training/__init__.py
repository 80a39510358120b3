"""The stages that train an algorithm: online, offline and Hogwild."""
