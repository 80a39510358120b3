"""TF-Agents' TFRecords and their .spec sidecars."""
