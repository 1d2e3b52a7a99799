from tests.support.calendar_fixtures import dav as dav
from tests.support.calendar_fixtures import radicale_server as radicale_server
from tests.support.mail_fixtures import mail as mail
from tests.support.promise_fixtures import injection_harness as injection_harness
