import django.db.models.deletion
import django.db.models.functions.datetime
from django.conf import settings
from django.db import migrations, models

import harness.models.ids
import harness.models.vectors


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        # makemigrations names the auth app here, which fails under any other user model.
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Account",
            fields=[
                (
                    "user",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="bizbuddy",
                        serialize=False,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("tenant", models.CharField(blank=True, max_length=100)),
                ("roles", models.JSONField(default=list)),
                ("password_set_by", models.CharField(blank=True, max_length=150)),
                ("identity", models.CharField(blank=True, max_length=64, null=True, unique=True)),
                ("claims_at", models.BigIntegerField(default=0)),
                ("callback_salt", models.CharField(blank=True, max_length=32)),
                ("old_callback_salts", models.JSONField(default=dict)),
            ],
        ),
        migrations.CreateModel(
            name="Admission",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("tools", models.JSONField()),
            ],
        ),
        migrations.CreateModel(
            name="Allowance",
            fields=[
                ("name", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("by", models.CharField(max_length=150)),
                ("reason", models.TextField()),
                ("at", models.DateTimeField(auto_now_add=True)),
            ],
        ),
        migrations.CreateModel(
            name="Archive",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("day", models.DateField(unique=True)),
                ("name", models.CharField(max_length=60)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("writing", "Writing"),
                            ("abandoned", "Abandoned"),
                            ("checked", "Checked"),
                            ("kept", "Kept"),
                            ("expiring", "Expiring"),
                        ],
                        default="writing",
                        max_length=10,
                    ),
                ),
                ("size", models.BigIntegerField(default=0)),
                ("runs", models.BigIntegerField(default=0)),
                ("events", models.BigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Certificate",
            fields=[
                ("tool", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("expires_at", models.DateTimeField()),
                ("renews", models.BooleanField()),
            ],
        ),
        migrations.CreateModel(
            name="Change",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent", models.CharField(blank=True, max_length=64)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("released", "Released"),
                            ("superseded", "Superseded"),
                            ("rolled_back", "Rolled Back"),
                            ("retired", "Retired"),
                            ("broken", "Broken"),
                        ],
                        max_length=12,
                    ),
                ),
                ("commit", models.CharField(max_length=64)),
                ("commit_url", models.TextField(blank=True)),
                ("subject", models.TextField()),
                ("author", models.TextField()),
                ("author_email", models.TextField()),
                ("commits", models.JSONField(default=list)),
                ("errors", models.JSONField(default=list)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("approver", models.CharField(blank=True, max_length=150)),
                ("independent", models.BooleanField(default=False)),
                ("released_at", models.DateTimeField(null=True)),
                (
                    "base",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="harness.change",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ChannelState",
            fields=[
                ("name", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("free_at", models.DateTimeField(null=True)),
                ("delivered_at", models.DateTimeField(null=True)),
                ("failed_at", models.DateTimeField(null=True)),
                ("failures", models.IntegerField(default=0)),
                ("error", models.TextField(blank=True)),
            ],
        ),
        migrations.CreateModel(
            name="Chore",
            fields=[
                ("name", models.CharField(max_length=40, primary_key=True, serialize=False)),
                ("due_at", models.DateTimeField()),
                ("notes", models.JSONField(default=dict)),
            ],
        ),
        migrations.CreateModel(
            name="Erasure",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject", models.CharField(max_length=32)),
                ("tenant", models.CharField(blank=True, max_length=100)),
                ("reason", models.TextField()),
                ("by", models.CharField(max_length=150)),
                ("at", models.DateTimeField(auto_now_add=True)),
                ("waits_for", models.CharField(blank=True, max_length=8)),
                ("done_at", models.DateTimeField(null=True)),
                ("runs", models.IntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Feed",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("to", models.TextField()),
                ("actions_sent", models.BigIntegerField(default=0)),
                ("sent_at", models.DateTimeField(null=True)),
                ("error", models.TextField(blank=True)),
            ],
        ),
        migrations.CreateModel(
            name="Hold",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject", models.CharField(blank=True, max_length=32)),
                ("tenant", models.CharField(blank=True, max_length=100)),
                ("reason", models.TextField()),
                ("by", models.CharField(max_length=150)),
                ("at", models.DateTimeField(auto_now_add=True)),
            ],
        ),
        migrations.CreateModel(
            name="Key",
            fields=[
                ("name", models.CharField(max_length=40, primary_key=True, serialize=False)),
                ("wrapped", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="Limit",
            fields=[
                (
                    "tenant",
                    models.CharField(blank=True, max_length=100, primary_key=True, serialize=False),
                ),
                ("calls_per_minute", models.BigIntegerField(null=True)),
                ("tokens_per_minute", models.BigIntegerField(null=True)),
                ("tokens_per_day", models.BigIntegerField(null=True)),
                ("tokens_per_month", models.BigIntegerField(null=True)),
                ("cost_per_day", models.BigIntegerField(null=True)),
                ("cost_per_month", models.BigIntegerField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Opening",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent", models.CharField(max_length=64)),
                ("opened_at", models.DateTimeField()),
                ("closes_at", models.DateTimeField(db_index=True, null=True)),
                ("by", models.CharField(max_length=150)),
                ("reason", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Plugin",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=64)),
                ("version", models.CharField(max_length=64)),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("files", models.BinaryField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
        ),
        migrations.CreateModel(
            name="QuotaRequest",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent", models.CharField(db_index=True, max_length=64)),
                ("wanted", models.JSONField()),
                ("before", models.JSONField()),
                ("by", models.CharField(max_length=150)),
                ("reason", models.TextField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("approved", "Approved"),
                            ("rejected", "Rejected"),
                        ],
                        db_index=True,
                        default="pending",
                        max_length=12,
                    ),
                ),
                ("decided_by", models.CharField(blank=True, max_length=150)),
                ("decided_at", models.DateTimeField(null=True)),
                ("comment", models.TextField(blank=True)),
            ],
        ),
        migrations.CreateModel(
            name="Rule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("path", models.TextField()),
                ("strategy", models.CharField(max_length=40)),
                ("by", models.CharField(max_length=150)),
            ],
        ),
        migrations.CreateModel(
            name="Seal",
            fields=[
                ("seq", models.BigIntegerField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField(db_index=True)),
                ("statement", models.TextField()),
                ("signature", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="Silence",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("event", models.CharField(blank=True, max_length=24)),
                ("about", models.CharField(blank=True, max_length=200)),
                ("tenant", models.CharField(blank=True, max_length=100)),
                ("until", models.DateTimeField(db_index=True)),
                ("by", models.CharField(max_length=150)),
                ("reason", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Snapshot",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent", models.CharField(db_index=True, max_length=64)),
                ("tenant", models.CharField(blank=True, max_length=100)),
                ("by", models.CharField(max_length=150)),
                ("at", models.DateTimeField()),
                ("count", models.IntegerField()),
                ("positions", models.JSONField()),
            ],
        ),
        migrations.CreateModel(
            name="Staffed",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("first", models.IntegerField()),
                ("last", models.IntegerField(db_index=True)),
            ],
        ),
        migrations.CreateModel(
            name="Tool",
            fields=[
                ("name", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("description", models.TextField(blank=True)),
                ("category", models.TextField(blank=True)),
                ("owner", models.TextField(blank=True)),
                ("kind", models.CharField(max_length=20)),
                ("sensitivity", models.CharField(max_length=8)),
                ("auth_level", models.CharField(max_length=24)),
                ("files", models.JSONField()),
                ("in_git", models.BooleanField(default=True)),
                ("commit", models.CharField(max_length=64)),
                ("commit_url", models.TextField(blank=True)),
                ("subject", models.TextField()),
                ("author", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Vector",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("shelf", models.UUIDField(db_index=True)),
                ("size", models.IntegerField()),
                ("embedding", harness.models.vectors.FloatsField()),
            ],
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("host", models.CharField(max_length=255)),
                ("pid", models.IntegerField()),
                ("started_at", models.DateTimeField()),
                ("seen_at", models.DateTimeField()),
                ("general", models.BooleanField(default=True)),
                ("executing", models.IntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("event", models.CharField(max_length=24)),
                ("kind", models.CharField(max_length=8)),
                ("about", models.CharField(max_length=200)),
                ("tenant", models.CharField(blank=True, max_length=100)),
                ("facts", models.JSONField()),
                ("opened_at", models.DateTimeField()),
                ("returned", models.BooleanField(default=False)),
                ("gone_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(db_index=True, null=True)),
                ("acknowledged_by", models.CharField(blank=True, max_length=150)),
                ("acknowledged_at", models.DateTimeField(null=True)),
                ("told", models.JSONField(default=dict)),
                ("watched", models.BooleanField(default=True)),
            ],
            options={
                "indexes": [
                    models.Index(
                        models.F("id"), condition=models.Q(("watched", True)), name="alert_watched"
                    ),
                    models.Index(models.F("tenant"), models.F("id"), name="alert_by_tenant"),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("ended_at", None)),
                        fields=("tenant", "event", "kind", "about"),
                        name="alert_open_once",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="AlertSettings",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("released", "Released"),
                            ("superseded", "Superseded"),
                        ],
                        max_length=12,
                    ),
                ),
                ("text", models.TextField()),
                ("commit", models.CharField(max_length=64)),
                ("commits", models.JSONField()),
                ("approver", models.CharField(blank=True, max_length=150)),
                ("independent", models.BooleanField(default=False)),
                ("released_at", models.DateTimeField(null=True)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        models.F("status"),
                        condition=models.Q(("status", "superseded"), _negated=True),
                        name="alert_settings_once",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Block",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("start", models.BigIntegerField()),
                ("size", models.BigIntegerField()),
                (
                    "archive",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="blocks",
                        to="harness.archive",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Bulletin",
            fields=[
                (
                    "id",
                    harness.models.ids.IdField(
                        default=harness.models.ids.new_id, primary_key=True, serialize=False
                    ),
                ),
                ("destination", models.CharField(blank=True, max_length=64)),
                ("due_at", models.DateTimeField(null=True)),
                ("attempts", models.IntegerField(default=0)),
                ("reached", models.JSONField(default=list)),
                ("error", models.TextField(blank=True)),
                ("test", models.BooleanField(default=False)),
                ("content", models.JSONField()),
            ],
            options={
                "indexes": [
                    models.Index(
                        models.F("destination"),
                        models.F("due_at"),
                        condition=models.Q(("due_at__isnull", False)),
                        name="bulletin_due",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="CallCount",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("target", models.CharField(max_length=200)),
                ("endpoint", models.CharField(max_length=16)),
                ("slot", models.BigIntegerField()),
                ("calls", models.IntegerField()),
                ("outages", models.IntegerField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("target", "endpoint", "slot"), name="call_count_once"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="CallTime",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("target", models.CharField(max_length=200)),
                ("hour", models.IntegerField()),
                ("milliseconds", models.IntegerField()),
                ("calls", models.IntegerField()),
                ("errors", models.IntegerField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("target", "hour", "milliseconds"), name="call_time_once"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Agent",
            fields=[
                ("name", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("description", models.TextField(blank=True)),
                ("percent", models.IntegerField(default=100)),
                ("gray_since", models.DateTimeField(null=True)),
                ("guard", models.BooleanField(default=True)),
                ("retired", models.BooleanField(default=False)),
                ("in_git", models.BooleanField(default=True)),
                ("schedule", models.CharField(blank=True, max_length=300)),
                ("next_tick", models.DateTimeField(null=True)),
                ("sla_ms", models.BigIntegerField(default=0)),
                ("serving_since", models.DateTimeField(null=True)),
                ("counted_at", models.DateTimeField(null=True)),
                ("revision", models.IntegerField(default=0)),
                (
                    "live",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="harness.change",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Circuit",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("target", models.CharField(max_length=200)),
                ("endpoint", models.CharField(blank=True, max_length=16)),
                ("open", models.BooleanField(db_index=True)),
                ("since", models.DateTimeField()),
                ("probe_at", models.DateTimeField(null=True)),
                ("by", models.CharField(max_length=150)),
                ("reason", models.TextField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("target", "endpoint"), name="circuit_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Cost",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("hours", models.SmallIntegerField()),
                ("start", models.IntegerField()),
                ("tenant", models.CharField(blank=True, max_length=100)),
                ("agent", models.CharField(max_length=64)),
                ("version", models.CharField(max_length=20)),
                ("step", models.CharField(max_length=80)),
                ("model", models.TextField(blank=True)),
                ("tool", models.TextField(blank=True)),
                ("calls", models.BigIntegerField()),
                ("errors", models.BigIntegerField()),
                ("refused", models.BigIntegerField()),
                ("chosen", models.BigIntegerField()),
                ("loops", models.BigIntegerField()),
                ("turns", models.BigIntegerField()),
                ("input_tokens", models.BigIntegerField()),
                ("output_tokens", models.BigIntegerField()),
                ("cached_tokens", models.BigIntegerField()),
                ("estimated", models.BigIntegerField()),
                ("unpriced", models.BigIntegerField()),
                ("cost", models.BigIntegerField()),
            ],
            options={
                "indexes": [
                    models.Index(
                        models.F("agent"),
                        models.F("hours"),
                        models.F("start"),
                        name="cost_by_agent",
                    )
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=(
                            "hours",
                            "start",
                            "tenant",
                            "agent",
                            "version",
                            "step",
                            "model",
                            "tool",
                        ),
                        name="cost_once",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Draft",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("owner", models.CharField(max_length=150)),
                ("agent", models.CharField(db_index=True, max_length=64)),
                ("path", models.TextField()),
                ("text", models.TextField()),
                ("revision", models.IntegerField(default=1)),
                ("base", models.CharField(max_length=64)),
                ("base_text", models.TextField(blank=True)),
                ("conflict", models.CharField(blank=True, max_length=64)),
                ("conflict_text", models.TextField(blank=True)),
                ("held_until", models.DateTimeField(null=True)),
                ("commit", models.CharField(blank=True, max_length=64)),
                ("branch", models.TextField(blank=True)),
                ("updated_at", models.DateTimeField()),
            ],
            options={
                "indexes": [
                    models.Index(fields=["owner", "id"], name="harness_dra_owner_199165_idx")
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("commit", "")),
                        fields=("owner", "agent"),
                        name="one_open_draft",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", harness.models.ids.IdField(primary_key=True, serialize=False)),
                ("trace_id", models.CharField(max_length=32)),
                ("agent", models.CharField(max_length=64)),
                (
                    "mode",
                    models.CharField(
                        choices=[
                            ("live", "Live"),
                            ("unreleased", "Unreleased"),
                            ("test", "Test"),
                            ("replay", "Replay"),
                            ("imported", "Imported"),
                        ],
                        max_length=12,
                    ),
                ),
                ("tenant", models.CharField(blank=True, max_length=100)),
                ("principal", models.CharField(max_length=150)),
                ("key", models.BinaryField()),
                ("idempotency", models.BinaryField(null=True)),
                ("request_digest", models.BinaryField(null=True)),
                ("turn_value", models.BinaryField(null=True)),
                ("session_value", models.BinaryField(null=True)),
                ("watermark", models.CharField(db_default="", max_length=6)),
                ("parent", harness.models.ids.IdField(null=True)),
                ("replay_of", harness.models.ids.IdField(null=True)),
                ("needs_code", models.BooleanField(db_default=False)),
                ("created_at", models.DateTimeField()),
                ("owner", models.CharField(blank=True, max_length=32)),
                ("seq", models.IntegerField()),
                ("head", models.BinaryField()),
                ("size", models.BigIntegerField(db_default=0)),
                ("signals", models.IntegerField(db_default=0)),
                ("wake_at", models.DateTimeField(null=True)),
                ("crashes", models.IntegerField(db_default=0)),
                ("turn", models.BinaryField(null=True)),
                ("restored", models.BooleanField(db_default=False)),
                ("session", models.BinaryField(null=True)),
                ("billed", models.IntegerField(db_default=0)),
                ("retried", models.BooleanField(db_default=False)),
                ("has_turn", models.BooleanField(db_default=False)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("waiting", "Waiting"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("rejected", "Rejected"),
                            ("cancelled", "Cancelled"),
                        ],
                        max_length=12,
                    ),
                ),
                (
                    "reason",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("approval", "Approval"),
                            ("turn", "Turn"),
                            ("timer", "Timer"),
                            ("circuit", "Circuit"),
                            ("backoff", "Backoff"),
                            ("write_in_doubt", "Write In Doubt"),
                            ("compensation_failed", "Compensation Failed"),
                            ("parked", "Parked"),
                            ("restored", "Restored"),
                            ("limit_reached", "Limit Reached"),
                            ("child", "Child"),
                            ("child_waits", "Child Waits"),
                        ],
                        max_length=24,
                    ),
                ),
                ("ended_at", models.DateTimeField(null=True)),
                ("error_type", models.CharField(blank=True, max_length=24)),
                ("lasted", models.BooleanField(db_default=False)),
                ("degraded", models.BooleanField()),
                ("latency_ms", models.BigIntegerField(null=True)),
                ("tokens", models.BigIntegerField()),
                ("broken", models.BooleanField(db_default=False)),
                (
                    "block",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="harness.block",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Ending",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("ended", models.BooleanField(db_default=True)),
                ("bill", models.TextField(db_default="")),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="harness.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Loading",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("worker", models.CharField(max_length=32)),
                ("digest", models.CharField(max_length=64)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("starting", "Starting"),
                            ("warm", "Warm"),
                            ("failed", "Failed"),
                            ("barred", "Barred"),
                        ],
                        max_length=10,
                    ),
                ),
                ("confined", models.BooleanField()),
                ("problem", models.TextField(blank=True)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("worker", "digest"), name="loading_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Memory",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("tenant", models.CharField(blank=True, max_length=100)),
                ("subject", models.CharField(db_index=True, max_length=32)),
                ("vector", models.BigIntegerField(unique=True)),
                ("sealed", models.BinaryField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="harness.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Meter",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("tenant", models.CharField(blank=True, max_length=100)),
                ("name", models.CharField(max_length=20)),
                ("period", models.IntegerField()),
                ("used", models.BigIntegerField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("tenant", "name", "period"), name="meter_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Passage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("shelf", models.CharField(max_length=100)),
                ("name", models.TextField()),
                ("text", models.TextField()),
                ("vector", models.BigIntegerField(unique=True)),
            ],
            options={
                "indexes": [
                    models.Index(models.F("shelf"), models.F("name"), name="passage_of_document")
                ],
            },
        ),
        migrations.CreateModel(
            name="Quota",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent", models.CharField(max_length=64)),
                ("name", models.CharField(max_length=24)),
                ("amount", models.BigIntegerField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("agent", "name"), name="quota_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="QuotaUse",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent", models.CharField(max_length=64)),
                ("name", models.CharField(max_length=24)),
                ("minute", models.IntegerField()),
                ("amount", models.BigIntegerField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("agent", "name", "minute"), name="quota_use_once"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="RecentCalls",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("model", models.CharField(max_length=200)),
                ("at", models.FloatField()),
                ("calls", models.JSONField()),
            ],
            options={
                "indexes": [
                    models.Index(models.F("model"), models.F("at"), name="recent_by_model")
                ],
            },
        ),
        migrations.CreateModel(
            name="Rollup",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent", models.CharField(blank=True, max_length=64)),
                ("scope", models.CharField(blank=True, max_length=110)),
                ("minutes", models.SmallIntegerField()),
                ("start", models.IntegerField()),
                ("succeeded", models.IntegerField()),
                ("degraded", models.IntegerField()),
                ("failed", models.IntegerField()),
                ("rejected", models.IntegerField()),
                ("cancelled", models.IntegerField()),
                ("unapproved", models.IntegerField()),
                ("tokens", models.BigIntegerField()),
                ("latencies", models.TextField()),
            ],
            options={
                "indexes": [
                    models.Index(
                        models.F("scope"),
                        models.F("agent"),
                        models.F("start"),
                        condition=models.Q(
                            ("degraded", 0),
                            ("failed__gt", 0),
                            ("minutes", 1),
                            ("rejected", 0),
                            ("succeeded", 0),
                        ),
                        name="rollup_all_failing",
                    )
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("scope", "minutes", "agent", "start"), name="rollup_once"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Score",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent", models.CharField(max_length=64)),
                ("window", models.CharField(max_length=4)),
                ("score", models.IntegerField(null=True)),
                ("deductions", models.JSONField()),
                ("runs", models.IntegerField()),
                ("error_rate", models.FloatField(null=True)),
                ("p95", models.BigIntegerField(null=True)),
                ("computed_at", models.DateTimeField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("window", "agent"), name="score_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Share",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent", models.CharField(max_length=64)),
                ("name", models.CharField(max_length=24)),
                ("holder", models.CharField(blank=True, max_length=32)),
                ("held", models.BigIntegerField()),
                (
                    "seen_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("agent", "name", "holder"), name="share_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Token",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("hint", models.CharField(max_length=12)),
                ("name", models.CharField(blank=True, max_length=100)),
                ("issued_by", models.CharField(max_length=150)),
                ("lent", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("expires_at", models.DateTimeField()),
                ("revoked_at", models.DateTimeField(null=True)),
                ("last_used_at", models.DateTimeField(null=True)),
                (
                    "account",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tokens",
                        to="harness.account",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Total",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("metric", models.CharField(max_length=80)),
                ("labels", models.TextField()),
                ("value", models.FloatField()),
                ("milliseconds", models.FloatField(db_default=0)),
                ("le_10", models.BigIntegerField(db_default=0)),
                ("le_25", models.BigIntegerField(db_default=0)),
                ("le_50", models.BigIntegerField(db_default=0)),
                ("le_100", models.BigIntegerField(db_default=0)),
                ("le_250", models.BigIntegerField(db_default=0)),
                ("le_500", models.BigIntegerField(db_default=0)),
                ("le_1000", models.BigIntegerField(db_default=0)),
                ("le_2500", models.BigIntegerField(db_default=0)),
                ("le_5000", models.BigIntegerField(db_default=0)),
                ("le_10000", models.BigIntegerField(db_default=0)),
                ("le_30000", models.BigIntegerField(db_default=0)),
                ("le_120000", models.BigIntegerField(db_default=0)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("metric", "labels"), name="total_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Unexported",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("seq", models.IntegerField()),
                ("at", models.DateTimeField()),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="harness.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Version",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent", models.CharField(max_length=64)),
                ("label", models.CharField(max_length=20)),
                ("digest", models.CharField(max_length=64)),
                ("draft", models.BooleanField(default=False)),
                ("files", models.JSONField()),
                ("functions", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("plugins", models.ManyToManyField(related_name="versions", to="harness.plugin")),
            ],
        ),
        migrations.CreateModel(
            name="Use",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("tool", models.CharField(db_index=True, max_length=64)),
                (
                    "version",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="uses",
                        to="harness.version",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="run",
            name="version",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                to="harness.version",
            ),
        ),
        migrations.AddField(
            model_name="change",
            name="version",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="changes",
                to="harness.version",
            ),
        ),
        migrations.CreateModel(
            name="Approval",
            fields=[
                ("id", harness.models.ids.IdField(primary_key=True, serialize=False)),
                ("address", models.TextField()),
                ("tenant", models.CharField(blank=True, max_length=100)),
                ("agent", models.CharField(max_length=64)),
                ("tool", models.CharField(blank=True, max_length=64)),
                ("groups", models.TextField()),
                ("quorum", models.SmallIntegerField(default=1)),
                ("voters", models.TextField(default="|")),
                ("principal", models.CharField(max_length=150)),
                ("requested_by", models.CharField(blank=True, max_length=254)),
                ("summary", models.BinaryField()),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("approved", "Approved"),
                            ("rejected", "Rejected"),
                            ("expired", "Expired"),
                            ("withdrawn", "Withdrawn"),
                        ],
                        default="pending",
                        max_length=12,
                    ),
                ),
                ("created_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField()),
                ("decided_at", models.DateTimeField(null=True)),
                ("decided_by", models.CharField(blank=True, max_length=150)),
                ("flagged", models.BooleanField(default=False)),
                ("comment", models.BinaryField(default=b"")),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="approvals",
                        to="harness.run",
                    ),
                ),
                (
                    "version",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        to="harness.version",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Preview",
            fields=[
                (
                    "change",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="harness.change",
                    ),
                ),
                ("evals", models.JSONField()),
                ("removed_cases", models.JSONField(default=list)),
                ("round", models.IntegerField(default=1)),
                ("due_at", models.DateTimeField(db_index=True, null=True)),
                ("running", models.BooleanField(default=False)),
                ("verdicts", models.JSONField(null=True)),
                ("wanted", models.IntegerField()),
                ("total", models.IntegerField(default=0)),
                ("done", models.IntegerField(default=0)),
                ("counts", models.JSONField(default=dict)),
                ("model_calls", models.IntegerField(default=0)),
                ("error", models.TextField(blank=True)),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "against",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="harness.change",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Finding",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("round", models.IntegerField()),
                ("tenant", models.CharField(blank=True, max_length=100)),
                ("kinds", models.TextField()),
                ("sealed", models.BinaryField()),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="harness.run",
                    ),
                ),
                (
                    "preview",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="findings",
                        to="harness.preview",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Action",
            fields=[
                ("seq", models.BigIntegerField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField(db_index=True)),
                ("kind", models.CharField(max_length=40)),
                ("actor", models.CharField(max_length=150)),
                ("tenant", models.CharField(blank=True, max_length=100)),
                ("agent", models.CharField(blank=True, max_length=64)),
                ("target", models.CharField(blank=True, max_length=200)),
                ("in_change_log", models.BooleanField()),
                ("reason", models.TextField(blank=True)),
                ("detail", models.TextField()),
                ("hash", models.BinaryField()),
                (
                    "change",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="actions",
                        to="harness.change",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        models.F("seq"),
                        condition=models.Q(("in_change_log", True)),
                        name="action_in_change_log",
                    ),
                    models.Index(models.F("kind"), models.F("seq"), name="action_by_kind"),
                    models.Index(models.F("agent"), models.F("seq"), name="action_by_agent"),
                    models.Index(models.F("actor"), models.F("seq"), name="action_by_actor"),
                    models.Index(models.F("target"), name="action_by_target"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Fed",
            fields=[
                (
                    "run",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="harness.run",
                    ),
                ),
                ("wanted", models.IntegerField()),
                ("sent", models.IntegerField(db_default=0)),
                ("error", models.TextField(db_default="")),
                ("retry_at", models.DateTimeField(null=True)),
            ],
            options={
                "indexes": [
                    models.Index(
                        models.F("run"),
                        condition=models.Q(("sent__lt", models.F("wanted"))),
                        name="fed_behind",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Exchange",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("conversation", models.CharField(max_length=32)),
                ("summarises", models.BooleanField()),
                ("sealed", models.BinaryField()),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="harness.run",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(models.F("conversation"), models.F("id"), name="exchange_in_order")
                ],
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "run_id",
                        "seq",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("seq", models.IntegerField()),
                ("at", models.BigIntegerField()),
                ("kind", models.CharField(max_length=24)),
                ("address", models.TextField(blank=True)),
                ("target", models.TextField(blank=True)),
                ("actor", models.TextField(blank=True)),
                ("subject", models.TextField(blank=True)),
                ("usage", models.TextField(blank=True)),
                ("payload", models.BinaryField()),
                ("hash", models.BinaryField()),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="harness.run",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        models.F("subject"),
                        condition=models.Q(("subject", ""), _negated=True),
                        name="event_by_subject",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Letter",
            fields=[
                (
                    "id",
                    harness.models.ids.IdField(
                        default=harness.models.ids.new_id, primary_key=True, serialize=False
                    ),
                ),
                ("destination", models.CharField(blank=True, max_length=64)),
                ("due_at", models.DateTimeField(null=True)),
                ("attempts", models.IntegerField(default=0)),
                ("reached", models.JSONField(default=list)),
                ("error", models.TextField(blank=True)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("asked", "Asked"),
                            ("reminder", "Reminder"),
                            ("escalated", "Escalated"),
                            ("callback", "Callback"),
                        ],
                        max_length=12,
                    ),
                ),
                ("about", models.CharField(blank=True, max_length=64)),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="letters",
                        to="harness.run",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        models.F("destination"),
                        models.F("due_at"),
                        condition=models.Q(("due_at__isnull", False)),
                        name="letter_due",
                    ),
                    models.Index(
                        models.F("id"),
                        condition=models.Q(("error", ""), _negated=True),
                        name="letter_failing",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Mention",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject", models.CharField(max_length=32)),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="harness.run",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(models.F("subject"), name="mention_by_subject")],
            },
        ),
        migrations.CreateModel(
            name="Signal",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.CharField(max_length=24)),
                ("address", models.TextField(blank=True)),
                ("actor", models.TextField()),
                ("voter", models.TextField(blank=True)),
                ("payload", models.BinaryField()),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="harness.run",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("run", "kind", "address", "voter"), name="signal_once"
                    )
                ],
            },
        ),
        migrations.AddConstraint(
            model_name="version",
            constraint=models.UniqueConstraint(
                fields=("agent", "digest", "draft"), name="version_once"
            ),
        ),
        migrations.AddConstraint(
            model_name="version",
            constraint=models.UniqueConstraint(
                fields=("agent", "label"), name="version_label_once"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                models.F("agent"),
                models.F("id"),
                models.F("version"),
                models.F("ended_at"),
                models.F("latency_ms"),
                name="run_by_agent",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                models.F("agent"),
                models.F("id"),
                condition=models.Q(
                    ("status", "failed"),
                    models.Q(("degraded", True), ("status", "completed")),
                    _connector="OR",
                ),
                name="run_in_error",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(models.F("principal"), models.F("id"), name="run_by_principal"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                models.F("tenant"),
                models.F("id"),
                condition=models.Q(("tenant", ""), _negated=True),
                name="run_by_tenant",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                models.F("status"),
                models.F("id"),
                condition=models.Q(("status", "completed"), _negated=True),
                name="run_by_status",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                models.F("reason"),
                models.F("id"),
                condition=models.Q(("reason", ""), _negated=True),
                name="run_by_reason",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                models.F("agent"),
                models.F("id"),
                condition=models.Q(("broken", True)),
                name="run_broken",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(models.F("watermark"), name="run_by_trace"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                models.F("ended_at"), condition=models.Q(("lasted", True)), name="run_lasted"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                models.F("turn_value"),
                models.F("id"),
                condition=models.Q(("turn_value__isnull", False)),
                name="run_by_turn",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                models.F("session"),
                models.F("id"),
                condition=models.Q(("session__isnull", False)),
                name="run_in_session",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                models.F("parent"),
                condition=models.Q(("parent__isnull", False)),
                name="run_by_parent",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                models.F("agent"),
                models.F("id"),
                condition=models.Q(("retried", True)),
                name="run_retried",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                models.F("block"), condition=models.Q(("block__isnull", False)), name="run_archived"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                models.F("owner"),
                condition=models.Q(("owner", ""), _negated=True),
                name="run_owned",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                models.F("wake_at"), condition=models.Q(("wake_at__isnull", False)), name="run_due"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                models.F("turn"),
                models.F("id"),
                condition=models.Q(("turn__isnull", False)),
                name="run_in_line",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                models.F("idempotency"),
                condition=models.Q(("idempotency__isnull", False)),
                name="run_once",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                models.F("session"),
                condition=models.Q(("has_turn", True), ("session__isnull", False)),
                name="run_session_in_turn",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                models.F("turn"),
                condition=models.Q(("has_turn", True), ("turn__isnull", False)),
                name="run_one_at_a_time",
            ),
        ),
        migrations.AddIndex(
            model_name="change",
            index=models.Index(models.F("agent"), models.F("id"), name="change_by_agent"),
        ),
        migrations.AddIndex(
            model_name="change",
            index=models.Index(models.F("status"), models.F("id"), name="change_by_status"),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(models.F("status"), models.F("id"), name="approval_by_status"),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(models.F("agent"), models.F("decided_at"), name="approval_by_agent"),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(
                models.F("groups"),
                models.F("tenant"),
                condition=models.Q(("status", "pending")),
                name="approval_open",
            ),
        ),
    ]
