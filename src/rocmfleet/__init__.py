"""Declarative provisioning for fleets of AMD GPU workstations."""
