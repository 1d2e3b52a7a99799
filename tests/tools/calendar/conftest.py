from tests.support.calendar_fixtures import berlin_time as berlin_time
from tests.support.calendar_fixtures import dav as dav
from tests.support.calendar_fixtures import radicale_server as radicale_server
from tests.support.calendar_servers import feed_server as feed_server
from tests.support.mail_fixtures import mail as mail
