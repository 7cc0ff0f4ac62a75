from django.apps import AppConfig


class SiteConfig(AppConfig):
    name = "queueops.site"
    label = "queueops_site"
