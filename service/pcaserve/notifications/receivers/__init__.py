"""The receiver types. To add one, subclass `base.Receiver` in a new module and list it in `RECEIVER_CLASSES`."""

from pcaserve.notifications.receivers.alertmanager import AlertmanagerReceiver
from pcaserve.notifications.receivers.apprise import AppriseReceiver
from pcaserve.notifications.receivers.base import Receiver
from pcaserve.notifications.receivers.webhook import WebhookReceiver

RECEIVER_CLASSES: tuple[type[Receiver], ...] = (WebhookReceiver, AlertmanagerReceiver, AppriseReceiver)
