import pytest


@pytest.fixture
def log_in(db, client, django_user_model):
    """Log the client in as a member of staff with these permissions of queueops."""
    from django.contrib.auth.models import Permission

    def log_in(*codenames):
        user = django_user_model.objects.create(username=f"user{django_user_model.objects.count()}", is_staff=True)
        user.user_permissions.set(Permission.objects.filter(content_type__app_label="queueops", codename__in=codenames))
        client.force_login(user)
        return user

    return log_in
